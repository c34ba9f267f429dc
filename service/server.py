"""The process behind `satura serve`: listening, and draining on a signal."""

from __future__ import annotations

import ipaddress
import logging
import socket
import time
from types import FrameType

import uvicorn

from satura.ir.errors import OptionError
from satura.service.api.app import create_app
from satura.service.jobs.service import Service
from satura.service.logs import configure_logging
from satura.service.settings import Settings

log = logging.getLogger(__name__)

#: After the drain, how long responses that are being sent may still take.
_LAST_RESPONSES_SECONDS = 4
#: Above the idle time of common clients and load balancers, so that they close first.
_KEEP_ALIVE_SECONDS = 75


class _DrainingServer(uvicorn.Server):
    """Keeps answering after a signal until the jobs are done. uvicorn would stop listening."""

    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            lifespan="off",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_LAST_RESPONSES_SECONDS,
        )
        super().__init__(config)
        self._service = service
        self._deadline: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        seconds = self._service.settings.drain_seconds if self._deadline is None else 0
        self._deadline = time.monotonic() + seconds

    async def on_tick(self, counter: int) -> bool:
        if self._deadline is not None:
            if not self._service.draining:
                self._service.draining = True
                log.info("Draining; a second signal stops at once")
            if self._service.is_idle() or time.monotonic() >= self._deadline:
                self._service.stopping = self.should_exit = True
        return await super().on_tick(counter)


def run_server(settings: Settings) -> None:
    configure_logging(settings)
    with _listen(settings.host, settings.port) as listener:
        service = Service(settings)
        service.start()
        try:
            server = _DrainingServer(service)
            _announce(listener, settings)
            server.run([listener])
        finally:
            service.close()
    log.info("Stopped")


def _listen(host: str, port: int) -> socket.socket:
    """Done here and not by uvicorn, to fail with a clear error before anything else starts."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OptionError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another host or port"
        ) from None
    # Connections inherit this. Without it each small response waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(listener: socket.socket, settings: Settings) -> None:
    address, port = listener.getsockname()[:2]
    warn_if_exposed(address, settings)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    fields = {"workers": settings.workers, "job_memory": settings.job_memory}
    log.info("Listening on %s", url, extra=fields)


def warn_if_exposed(address: str, settings: Settings) -> None:
    if not settings.api_keys and not ipaddress.ip_address(address).is_loopback:
        log.warning(
            "Listening beyond loopback with no API key: anyone who can reach this port can run "
            "jobs here. Set SATURA_API_KEYS."
        )
