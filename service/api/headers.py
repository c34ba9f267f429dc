"""The parts of a request that every route must read in the same way."""

from __future__ import annotations

from fastapi import Request
from starlette.types import Scope

_HEAD = "satura.head"


def head_as_get(scope: Scope) -> Scope:
    """What routes see. The server still knows the method, and sends no body for a HEAD."""
    return {**scope, "method": "GET", _HEAD: True} if scope["method"] == "HEAD" else scope


def is_head(request: Request) -> bool:
    return _HEAD in request.scope


def list_header(request: Request, name: str) -> str:
    """Several lines of one name are one list."""
    return ", ".join(request.headers.getlist(name))
