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


@router.get("/healthz", summary="Is the process alive?")
@router.get("/v2/health/live", summary="The same as /healthz")
async def live() -> Health:
    return Health()


@router.get("/readyz", summary="Can it take jobs?")
@router.get("/v2/health/ready", summary="The same as /readyz")
def ready(service: ServiceDep) -> Health:
    """Fails while the service drains, or cannot reach its store or its broker."""
    service.check_ready()
    return Health()


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
def get_metrics() -> Response:
    return Response(
        prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST
    )
