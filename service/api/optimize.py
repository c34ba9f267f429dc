"""`POST /optimize`."""

from __future__ import annotations

import math
import re
import time
from typing import Annotated

import anyio
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from satura.service.api import openapi
from satura.service.api.context import ServiceDep, scratch_folder
from satura.service.api.errors import documented, problem_response
from satura.service.api.uploads import receive_upload
from satura.service.api.views import JobView, artifact_response, job_response, job_url
from satura.service.jobs.inputs import Inputs
from satura.service.jobs.service import Service
from satura.service.problems import Kind
from satura.service.store.records import Job

router = APIRouter(tags=["Jobs"])

_LONGEST_POLL_SECONDS = 0.25
_PROBLEMS = documented(
    Kind.BAD_REQUEST,
    Kind.INVALID_INPUT,
    Kind.FORBIDDEN,
    Kind.NOT_FOUND,
    Kind.UPLOAD_STALLED,
    Kind.CANCELLED,
    Kind.TOO_LARGE,
    Kind.INVALID_MODEL,
    Kind.INVALID_OPTION,
    Kind.INVALID_RULE,
    Kind.UNSUPPORTED,
    Kind.LIMIT,
    Kind.UNVERIFIED,
    Kind.QUEUE_FULL,
    Kind.CRASHED,
    Kind.WORKER_LOST,
    Kind.STORE_FULL,
)


@router.post(
    "/optimize",
    summary="Optimize a model",
    response_model=JobView,
    responses={
        200: {"description": "The job, or the file named by `download`.", **openapi.ARTIFACT},
        202: {"description": "The job is accepted; `Location` has its URL.", "model": JobView},
        **_PROBLEMS,
    },
    openapi_extra=openapi.UPLOAD,
)
async def optimize(
    request: Request,
    service: ServiceDep,
    download: Annotated[
        str, Query(description="Answer with this artifact, such as `model.onnx`.")
    ] = "",
    options: Annotated[str, Query(description="The options as JSON, for a bare model.")] = "",
    prefer: Annotated[
        str, Header(description="`respond-async` answers 202 at once, or after `wait=SECONDS`.")
    ] = "",
) -> Response:
    """Identical requests share one job, and a stored result is returned at once."""
    if unknown := sorted(request.query_params.keys() - {"download", "options"}):
        raise Kind.BAD_REQUEST.error(
            f"the query has a parameter {unknown[0]!r}; options go in 'options', as JSON"
        )
    patience = _patience(prefer)
    with service.working():
        job, cached = await _submit(request, service, options)
        job = await _wait(request, service, job, patience)
    response = await run_in_threadpool(_answer, request, service, job, patience, download)
    response.headers["Location"] = job_url(request, job.id)
    response.headers["Cache-Status"] = "satura; hit" if cached else "satura; fwd=miss"
    return response


def _patience(prefer: str) -> float:
    """How many seconds the client will wait for a result, by RFC 7240."""
    if not re.search(r"(?i)(^|[,;\s])respond-async($|[,;\s])", prefer):
        return math.inf
    wait = re.search(r'(?i)\bwait\s*=\s*"?([0-9]{1,9})', prefer)
    return float(wait[1]) if wait else 0.0


async def _submit(request: Request, service: Service, query_options: str) -> tuple[Job, bool]:
    """The job, and whether its result was stored already."""
    async with scratch_folder(service) as scratch:
        inputs = Inputs(scratch / "input")
        options = await receive_upload(request, inputs, service.settings, query_options)
        job_id = await run_in_threadpool(service.intake.identify, inputs, options)
        request.state.job_id = job_id
        if job := await run_in_threadpool(service.intake.reuse, job_id):
            return job, job.finished
        limiter = request.app.state.screening_threads
        job = await anyio.to_thread.run_sync(service.intake.admit, job_id, inputs, limiter=limiter)
        return job, False


async def _wait(request: Request, service: Service, job: Job, patience: float) -> Job:
    """Polls, as the job may run on another machine. If the client leaves, the job goes on."""
    deadline, pause = time.monotonic() + patience, 0.02
    while not job.finished and not service.stopping and time.monotonic() < deadline:
        if await request.is_disconnected():
            raise ClientDisconnect
        await anyio.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)
        current = await run_in_threadpool(service.store.get, job.id)
        if current is None:
            raise Kind.CANCELLED.error(f"job {job.id} was deleted while this request waited for it")
        job = current
    return job


def _answer(
    request: Request, service: Service, job: Job, patience: float, download: str
) -> Response:
    if patience == 0 or (patience < math.inf and not job.finished):
        response = job_response(request, service.store, job, 202)
        response.headers["Preference-Applied"] = "respond-async"
        return response
    if not job.finished:
        problem = Kind.UNAVAILABLE.problem(
            "the service is shutting down; the job is kept, so ask for it or send it again later"
        )
        return problem_response(request, problem, instance=job_url(request, job.id))
    if job.error:
        return problem_response(request, job.error, instance=job_url(request, job.id))
    if download:
        return artifact_response(service.store, job, download)
    return job_response(request, service.store, job)
