"""Packs the view's scripts and styles into one HTML document that loads nothing else.

The scripts are plain ES modules. An import map gives each its name, such as `view/dom.js`, and a
`data:` URL, so there is no build step and the document works from a file or in a sandbox.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path
from string import Template
from typing import Any

REPORT_PAGE = "report.html"

_HERE = resources.files(__package__)


def report_html(report: dict[str, Any], details: dict[str, Any], artifacts: Sequence[str]) -> str:
    """`artifacts` are the names of the files that will lie beside the page."""
    data = {"report": report, "details": details, "artifacts": list(artifacts)}
    body = '<main id="result"></main>'
    return document("satura report", body, "view/standalone.js", data)


def document(
    title: str, body: str, entry: str, data: Any, application: Traversable | None = None
) -> str:
    """A page that runs the module `entry`, which finds `data` in the element `#data`.

    `title` and `body` are markup: users' text belongs in `data`. An `application` is a folder of
    more modules and styles, and only a page that has one may send requests.
    """
    folders = [_HERE / "view", *([application] if application else [])]
    modules = {name: file.read_bytes() for name, file in _files(folders, ".js")}
    modules["dagre"] = _layout_library()
    import_map = json.dumps({"imports": {name: _url(code) for name, code in modules.items()}})
    script = f"import {json.dumps(entry)};"
    peers = "self" if application else "none"
    policy = (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; worker-src data:; "
        f"script-src data: {_digest(import_map)} {_digest(script)}; "
        f"connect-src '{peers}'; base-uri 'none'"
    )
    return Template((_HERE / "document.html").read_text("utf-8")).substitute(
        title=title,
        policy=policy,
        styles="\n".join(file.read_text("utf-8") for _, file in _files(folders, ".css")),
        body=body,
        # With no "<" in it, no name can close the element or open a comment.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        import_map=import_map,
        script=script,
    )


def _files(folders: Sequence[Traversable], suffix: str) -> Iterator[tuple[str, Traversable]]:
    for folder in folders:
        for file in sorted(folder.iterdir(), key=lambda file: file.name):
            if file.name.endswith(suffix):
                yield f"{folder.name}/{file.name}", file


def _layout_library() -> bytes:
    """Netron's build of dagre, which is tuned for the long graphs of neural networks."""
    return Path(str(metadata.distribution("netron").locate_file("netron/dagre.js"))).read_bytes()


def _url(module: bytes) -> str:
    return f"data:text/javascript;base64,{base64.b64encode(module).decode()}"


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
