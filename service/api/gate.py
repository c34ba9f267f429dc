"""What every request passes through: the check of its key, and the record of its outcome."""

from __future__ import annotations

import base64
import hmac
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPMethod

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from satura.service import metrics
from satura.service.api.errors import error_response, problem_response
from satura.service.api.headers import head_as_get, is_head
from satura.service.problems import Kind
from satura.service.settings import Settings

log = logging.getLogger(__name__)

PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})

#: nginx's status for a client that left before its answer. It is logged, never sent.
_CLIENT_LEFT = 499


class Gate:
    """As middleware it covers routes that are added later, and runs before a body is read."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = [key.get_secret_value().encode() for key in settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope = head_as_get(scope)
        request, start, status = Request(scope), time.perf_counter(), None

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(request) or self._app)(scope, receive, send_noting_status)
        except ClientDisconnect:
            pass
        except Exception as error:
            if status is not None:
                raise
            await error_response(request, error)(scope, receive, send_noting_status)
        finally:
            _record(request, status or _CLIENT_LEFT, time.perf_counter() - start)

    def _refusal(self, request: Request) -> Response | None:
        if request.scope["path"] in PROBES:
            return None
        # Any web page can make its visitor's browser post a form to a service on loopback.
        from_elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if from_elsewhere and request.method != "GET":
            problem = Kind.FORBIDDEN.problem("pages of other sites may not send requests here")
            return problem_response(request, problem)
        if not self._keys or any(
            hmac.compare_digest(offered, key) for offered in _offered(request) for key in self._keys
        ):
            return None
        problem = Kind.UNAUTHORIZED.problem("send a valid key as 'Authorization: Bearer KEY'")
        # Offering Basic makes a browser ask for the key, and send it with the page's requests.
        return problem_response(request, problem, {"WWW-Authenticate": 'Basic realm="satura"'})


def _offered(request: Request) -> Iterator[bytes]:
    yield request.headers.get("x-api-key", "").encode("latin-1")
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield credentials.strip().encode("latin-1")
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            yield base64.b64decode(credentials).partition(b":")[2]


def _record(request: Request, status: int, seconds: float) -> None:
    # Labels come from fixed sets, or a client could make the metrics grow without end.
    route = getattr(request.scope.get("route"), "path", "other")
    method = request.method if request.method in HTTPMethod.__members__ else "other"
    method = "HEAD" if is_head(request) else method
    metrics.REQUESTS.labels(method, route, status).inc()
    metrics.REQUEST_SECONDS.labels(route).observe(seconds)

    path = request.scope["path"]
    fields = {"method": method, "path": path, "status": status, "seconds": round(seconds, 3)}
    if job_id := request.path_params.get("id") or getattr(request.state, "job_id", None):
        fields["job"] = job_id
    polled = request.method == "GET" and (path in PROBES or route in ("/metrics", "/jobs/{id}"))
    log.log(logging.DEBUG if polled and status < 400 else logging.INFO, "Request", extra=fields)
