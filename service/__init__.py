"""The HTTP service, and the workers that can take its jobs on other machines.

`api` turns requests into calls on `jobs`, which keeps its state in `store` and leaves all work on
uploads to `children`. The entry points import lazily, so that a child never loads the web stack.
"""

from __future__ import annotations

__all__ = ["serve", "work"]


def serve(host: str | None = None, port: int | None = None) -> None:
    """Answers HTTP requests until SIGTERM or SIGINT. None stands for the `SATURA_*` setting."""
    from satura.service.server import run_server
    from satura.service.settings import Settings

    run_server(Settings.read(host=host, port=port))


def work() -> None:
    """Runs jobs from the broker at `SATURA_BROKER_URL` until SIGTERM or SIGINT."""
    from satura.service.settings import Settings
    from satura.service.worker import run_worker

    run_worker(Settings.read())
