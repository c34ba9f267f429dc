"""The routes under `/jobs`."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from satura.service.api import openapi
from satura.service.api.context import ServiceDep
from satura.service.api.errors import documented
from satura.service.api.views import JobView, artifact_response, job_response
from satura.service.problems import Kind

router = APIRouter(tags=["Jobs"], responses=documented(Kind.NOT_FOUND))


@router.get("/jobs/{id}", summary="Get a job's state, progress and result", response_model=JobView)
def get_job(id: str, request: Request, service: ServiceDep) -> Response:
    return job_response(request, service.store, service.store.require(id))


@router.delete("/jobs/{id}", summary="Cancel a job, and remove all its files", status_code=204)
def delete_job(id: str, service: ServiceDep) -> None:
    """This affects every client that sent the same request."""
    service.store.delete(service.store.require(id).id)


@router.get(
    "/jobs/{id}/artifacts/{name}",
    summary="Download one file of a result",
    response_class=Response,
    responses={200: {"description": "The file.", **openapi.ANY_FILE}, **documented(Kind.NO_RESULT)},
)
def get_artifact(id: str, name: str, service: ServiceDep) -> Response:
    return artifact_response(service.store, service.store.require_result(id), name)
