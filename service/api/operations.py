"""The routes for operators: probes and metrics."""

from __future__ import annotations

from typing import Literal

import prometheus_client
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from satura.service.api.context import ServiceDep

router = APIRouter(tags=["Operation"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Live(Health):
    live: Literal[True] = True


class Ready(Health):
    ready: Literal[True] = True


@router.get("/healthz", summary="Is the process alive?")
async def live() -> Health:
    return Health()


@router.get("/readyz", summary="Can it take jobs?")
def ready(service: ServiceDep) -> Health:
    """Fails while the service drains, or cannot reach its store or its broker."""
    service.check_ready()
    return Health()


@router.get("/v2/health/live", summary="/healthz, as Open Inference clients read it")
async def server_live() -> Live:
    return Live()


@router.get("/v2/health/ready", summary="/readyz, as Open Inference clients read it")
def server_ready(service: ServiceDep) -> Ready:
    service.check_ready()
    return Ready()


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
def get_metrics() -> Response:
    return Response(
        prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST
    )
