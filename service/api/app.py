"""The ASGI application."""

from __future__ import annotations

from anyio import CapacityLimiter
from fastapi import FastAPI

import satura
from satura.service import web
from satura.service.api import inference, jobs, operations, optimize
from satura.service.api.errors import replace_default_handlers
from satura.service.api.gate import Gate
from satura.service.api.openapi import complete_document
from satura.service.jobs.service import Service

ROUTERS = (optimize.router, jobs.router, inference.router, operations.router, web.router)


def create_app(service: Service) -> FastAPI:
    settings = service.settings
    app = FastAPI(
        title="satura",
        version=satura.__version__,
        summary="Optimizes ONNX models into portable ONNX and native CPU code.",
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = service
    # Threads that wait for a child have pools of their own, so they cannot starve other routes.
    app.state.screening_threads = CapacityLimiter(settings.workers)
    app.state.inference_threads = CapacityLimiter(settings.max_sessions)

    app.add_middleware(Gate, settings=settings)
    replace_default_handlers(app)
    for router in ROUTERS:
        app.include_router(router)
    complete_document(app, needs_key=bool(settings.api_keys))
    return app
