"""The three plans, in any version."""

import json
from dataclasses import dataclass
from pathlib import Path
from string import Template

from harness.broker import Broker

from .. import scene
from ..database import Database

NAMES = ["sensors", "join", "video"]

DETOUR = """[operators.detour]
type = "filter"
inputs = ["stamp"]
where = "version > 0"
"""


@dataclass(frozen=True)
class Plans:
    broker: Broker
    database: Database
    recording: Path

    def text(self, name: str, version: int) -> str:
        """A version stamps its number on the records. Every other one has a further stage, which passes them all."""
        has_detour = version % 2 == 0
        database = [
            'type = "postgres"',
            f'url = "{self.database.url}"',
            f"password = {{ file = {json.dumps(str(self.database.password_file), ensure_ascii=False)} }}",
            'place = { site = "cloud" }',
        ]
        return Template(Path(__file__).with_name(f"{name}.toml").read_text()).substitute(
            broker=self.broker.url,
            database="\n".join(database),
            recording=json.dumps(str(self.recording), ensure_ascii=False),
            fps=scene.FPS,
            version=version,
            detour=DETOUR if has_detour else "",
            stamped="detour" if has_detour else "stamp",
        )
