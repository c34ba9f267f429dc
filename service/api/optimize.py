"""`POST /optimize`."""

from __future__ import annotations

import asyncio
import math
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

import anyio
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from satura.service.api import openapi
from satura.service.api.context import ServiceDep, scratch_folder
from satura.service.api.downloads import artifact_response
from satura.service.api.errors import documented, problem_response
from satura.service.api.headers import list_header
from satura.service.api.uploads import receive_upload
from satura.service.api.views import JobView, job_response, job_url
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
    Kind.DAMAGED,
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
    seconds = _wait_seconds(list_header(request, "prefer"))
    interest = secrets.token_hex(16)
    with service.working():
        job, cached = await _submit(request, service, options, interest)
        job = await _wait(request, service, job, seconds)
    response = await run_in_threadpool(_answer, request, service, job, seconds, download, interest)
    response.headers["Location"] = job_url(request, job.id)
    response.headers["Cache-Status"] = "satura; hit" if cached else "satura; fwd=miss"
    return response


def _wait_seconds(prefer: str) -> float:
    """How many seconds the client will wait for a result, by RFC 7240."""
    if not re.search(r"(?i)(^|[,;\s])respond-async($|[,;\s])", prefer):
        return math.inf
    wait = re.search(r'(?i)\bwait\s*=\s*"?([0-9]{1,9})', prefer)
    return float(wait[1]) if wait else 0.0


async def _submit(
    request: Request, service: Service, query_options: str, interest: str
) -> tuple[Job, bool]:
    """The job, and whether its result was stored already. A client that leaves first gets none."""
    intake = service.intake
    async with scratch_folder(service) as scratch:
        inputs = Inputs(scratch / "input")
        options = await receive_upload(request, inputs, service.settings, query_options)
        with _watching_client(request) as left:

            def check() -> None:
                if left.is_set():
                    raise ClientDisconnect

            job_id = await run_in_threadpool(intake.identify, inputs, options)
            request.state.job_id = job_id
            check()
            job = await run_in_threadpool(intake.reuse, job_id, interest)
            cached = bool(job and job.finished)
            if job is None:
                admit = partial(intake.admit, job_id, inputs, interest, check)
                limiter = request.app.state.screening_threads
                job = await anyio.to_thread.run_sync(admit, limiter=limiter)
            if left.is_set():  # while the inputs were being stored
                await run_in_threadpool(service.store.withdraw, job_id, interest)
                raise ClientDisconnect
            return job, cached


@contextmanager
def _watching_client(request: Request) -> Iterator[threading.Event]:
    """An event that is set when the client disconnects. The body must have been read."""
    left = threading.Event()

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        left.set()

    watcher = asyncio.create_task(watch())
    try:
        yield left
    finally:
        watcher.cancel()


async def _wait(request: Request, service: Service, job: Job, seconds: float) -> Job:
    """Polls, as the job may run on another machine. If the client leaves, the job goes on."""
    deadline, pause = time.monotonic() + seconds, 0.02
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
    request: Request, service: Service, job: Job, seconds: float, download: str, interest: str
) -> Response:
    if seconds == 0 or (seconds < math.inf and not job.finished):
        response = job_response(request, service.store, job, 202, interest)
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
        return artifact_response(request, service.store, job, download)
    return job_response(request, service.store, job)
