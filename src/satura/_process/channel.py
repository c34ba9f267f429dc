"""JSON messages between a parent and a child."""

from __future__ import annotations

import json
from multiprocessing.connection import Connection
from typing import Any

Message = dict[str, Any]


def send(connection: Connection, **message: Any) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> Message | None:
    """The next message, or None once the other end has gone."""
    try:
        return json.loads(connection.recv_bytes())
    except (EOFError, OSError):
        return None
