"""The routes under `/jobs`."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request, Response

from satura.service.api import openapi
from satura.service.api.context import ServiceDep
from satura.service.api.downloads import archive_response, artifact_response
from satura.service.api.errors import documented
from satura.service.api.views import JobView, job_response
from satura.service.problems import Kind

router = APIRouter(tags=["Jobs"], responses=documented(Kind.NOT_FOUND))


@router.get("/jobs/{id}", summary="Get a job's state, progress and result", response_model=JobView)
def get_job(id: str, request: Request, service: ServiceDep) -> Response:
    return job_response(request, service.store, service.store.require(id))


@router.delete("/jobs/{id}", summary="Cancel a job, and remove all its files", status_code=204)
def delete_job(id: str, service: ServiceDep) -> None:
    """This affects every client that sent the same request."""
    service.store.delete(service.store.require(id).id)


@router.delete("/jobs/{id}/interests/{token}", summary="Withdraw one request", status_code=204)
def withdraw(id: str, token: str, service: ServiceDep) -> None:
    """An unfinished job is cancelled once no request wants it. A finished one stays."""
    service.store.withdraw(service.store.require(id).id, token)


def _download_responses(content: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    return {
        200: {"description": "The file.", **content},
        206: {"description": "The part of the file that `Range` asks for.", **content},
        304: {"description": "`If-None-Match` has the file's ETag."},
        **documented(Kind.NO_RESULT, Kind.DAMAGED, Kind.CHANGED, Kind.BAD_RANGE, Kind.STORE_FULL),
    }


@router.get(
    "/jobs/{id}/artifacts/{name}",
    summary="Download one file of a result",
    response_class=Response,
    responses=_download_responses(openapi.ANY_FILE),
)
def get_artifact(id: str, name: str, request: Request, service: ServiceDep) -> Response:
    return artifact_response(request, service.store, service.store.require_result(id), name)


@router.get(
    "/jobs/{id}/archive",
    summary="Download a whole result as a zip file",
    response_class=Response,
    responses=_download_responses(openapi.ARCHIVE),
)
def get_archive(id: str, request: Request, service: ServiceDep) -> Response:
    return archive_response(request, service.store, service.store.require_result(id))
