"""The coordinator's REST API."""

import json
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from .waiting import PATIENCE_S, Failure


class Refused(Failure):
    """It may work later: the coordinator is away, or a fault stands in the way."""


class Api:
    def __init__(self, folder: Path) -> None:
        self._url = (folder / "api.url").read_text().strip()
        self._token = (folder / "admin.token").read_text().strip()
        self._opener = build_opener(ProxyHandler({}))

    def call(self, method: str, path: str, body: dict[str, Any] | str | None = None) -> Any:
        """A text is sent as TOML."""
        syntax, text = ("toml", body) if isinstance(body, str) else ("json", body and json.dumps(body))
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{syntax}"}
        request = Request(f"{self._url}/v1/{path}", text.encode() if text else None, headers, method=method)
        try:
            with self._opener.open(request, timeout=PATIENCE_S) as answer:
                return json.load(answer)
        except HTTPError as error:
            problem = f"{method} {path}: {error.code} {error.read().decode()}"
            raise (Refused if error.code in (409, 503) else Failure)(problem) from None
        except (OSError, HTTPException) as error:
            raise Refused(f"{method} {path}: {error}") from None
