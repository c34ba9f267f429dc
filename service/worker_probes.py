"""A worker's port: its health at `/healthz` and `/readyz`, and its metrics at any other path."""

from __future__ import annotations

import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from satura.ir.errors import OptionError
from satura.service.problems import ProblemError


@contextmanager
def serving_probes(host: str, port: int, check: Callable[[], None]) -> Iterator[int]:
    """Gives the port that it listens on. `check` raises a problem if the worker is not fit."""

    class Handler(MetricsHandler):
        def do_GET(self) -> None:
            if self.path.partition("?")[0] not in ("/healthz", "/readyz"):
                return super().do_GET()
            try:
                check()
                self._answer(200, "application/json", json.dumps({"status": "ok"}))
            except ProblemError as error:
                problem = error.problem
                self._answer(problem.status, "application/problem+json", problem.model_dump_json())

        # The connection is closed after each answer, so clients drop the body.
        do_HEAD = do_GET

        def _answer(self, status: int, media_type: str, body: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.end_headers()
            self.wfile.write(body.encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise OptionError(
            f"cannot listen on {host}:{port}: {error.strerror}; "
            "choose another SATURA_HOST or SATURA_WORKER_METRICS_PORT"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
