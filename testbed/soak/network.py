"""The sites and nodes of network.toml."""

import tomllib
from pathlib import Path

FILE = Path(__file__).with_name("network.toml")
COORDINATOR = "@coordinator"

_described = tomllib.loads(FILE.read_text())
SITES: list[str] = list(_described["sites"])
SITES_BEHIND_NAT = [site for site in SITES if _described["sites"][site].get("nat")]
NODES: list[str] = list(_described["nodes"])


def nodes_at(site: str) -> list[str]:
    return [node for node in NODES if _described["nodes"][node]["site"] == site]


def round_trip(a: str, b: str) -> str:
    own = (link for link in _described["links"] if set(link["between"]) == {a, b})
    return str(next(own, _described["default_link"])["round_trip"])


def loss() -> str:
    return str(_described["default_link"]["loss"])
