"""Answers every failure with `application/problem+json`, and says so in the OpenAPI document."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Match

from satura.service.api.headers import head_as_get
from satura.service.api.problem_page import is_navigation, problem_page
from satura.service.problems import Kind, Problem, diagnose, fault

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = 5


def problem_response(
    request: Request, problem: Problem, headers: Mapping[str, str] = {}, **members: str
) -> Response:
    if is_navigation(request):
        return problem_page(problem, headers)
    body = problem.model_dump() | members
    if "/v2/" in request.scope["path"]:
        body["error"] = problem.detail  # where Open Inference clients look
    if problem.status in (Kind.QUEUE_FULL.status, Kind.UNAVAILABLE.status):
        headers = {"Retry-After": str(_RETRY_SECONDS), **headers}
    return JSONResponse(body, problem.status, headers, MEDIA_TYPE)


def error_response(request: Request, error: Exception) -> Response:
    problem = diagnose(error)
    if problem is None:
        log.error("A request failed", exc_info=error, extra={"path": request.scope["path"]})
    return problem_response(request, problem or fault(error))


def documented(*kinds: Kind) -> dict[int | str, dict[str, Any]]:
    """OpenAPI's `responses` for the problems that a route can answer with."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {
            "description": " ".join(f"{kind.title}." for kind in kinds if kind.status == status),
            "content": content,
        }
        for status in sorted({kind.status for kind in kinds})
    }


def replace_default_handlers(app: FastAPI) -> None:
    """FastAPI's own errors become problems. All other exceptions reach the `Gate`."""

    @app.exception_handler(HTTPException)
    async def routing_failed(request: Request, error: HTTPException) -> Response:
        if error.status_code == Kind.METHOD_NOT_ALLOWED.status:
            allowed = ", ".join(_allowed_methods(request))
            problem = Kind.METHOD_NOT_ALLOWED.problem(f"this route takes {allowed}")
            return problem_response(request, problem, {"Allow": allowed})
        if error.status_code == Kind.NOT_FOUND.status:
            return problem_response(request, Kind.NOT_FOUND.problem("there is no such route"))
        return problem_response(request, Kind.BAD_REQUEST.problem(error.detail))

    @app.exception_handler(RequestValidationError)
    async def parameter_failed(request: Request, error: RequestValidationError) -> Response:
        faults = (f"{' '.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return problem_response(request, Kind.BAD_REQUEST.problem("; ".join(faults)))


def _allowed_methods(request: Request) -> list[str]:
    """Starlette names only the methods of the first route with this path."""
    return [
        method
        for method in ("GET", "HEAD", "POST", "DELETE")
        if any(
            route.matches(head_as_get({**request.scope, "method": method}))[0] == Match.FULL
            for route in request.app.routes
        )
    ]
