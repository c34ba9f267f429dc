"""`satura serve` and `satura worker`."""

from __future__ import annotations

from typing import Annotated

import typer


def serve(
    host: Annotated[str | None, typer.Option(help="By default SATURA_HOST, or 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default SATURA_PORT, or 8000.")
    ] = None,
) -> None:
    """Start the HTTP service."""
    from satura import service

    service.serve(host, port)


def worker() -> None:
    """Take the service's jobs from a broker."""
    from satura import service

    service.work()
