"""A job and its artifacts as clients see them."""

from __future__ import annotations

from datetime import datetime
from urllib.parse import quote

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError

from satura._driver.progress import Stage
from satura._report.schema import Report
from satura.service.problems import Kind, Problem, ProblemError
from satura.service.store.jobs import JobStore
from satura.service.store.records import Job, State
from satura.service.store.results import Damage


class Progress(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    stage: str | None
    """The stage that is running, or in which the job failed."""
    stages: list[str]
    """All stages in order. A job skips some, and goes back after a failed verification."""


class JobView(BaseModel):
    model_config = ConfigDict(title="Job", use_attribute_docstrings=True)

    id: str
    url: str
    model_file: str | None
    """The name of the model's file, in the request that made the job."""
    interest: str | None
    """In a 202 answer, the URL to DELETE in order to withdraw this one request."""
    state: State
    progress: Progress
    attempts: int
    """How often a worker has started on the job."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    report: Report | None
    """Present once the job has succeeded."""
    artifacts: dict[str, str]
    """The URL of each file of the result, by name."""
    archive: str | None
    """The URL of all those files as one zip file."""
    error: Problem | None
    """Present if the job has failed."""


def job_url(request: Request, job_id: str) -> str:
    return str(request.url_for("get_job", id=job_id))


def read_report(store: JobStore, job: Job) -> Report:
    with store.reading(job) as result:
        try:
            return Report.model_validate_json(result.read("report.json"))
        except ValidationError:
            raise Damage("report.json cannot be read") from None


def job_response(
    request: Request, store: JobStore, job: Job, status: int = 200, interest: str | None = None
) -> Response:
    try:
        report = read_report(store, job) if job.state == "succeeded" else None
    except ProblemError as error:
        if error.problem.type != Kind.DAMAGED.type or request.method != "GET":
            raise
        return job_response(request, store, store.require(job.id))  # which has now failed
    url = job_url(request, job.id)
    view = JobView(
        **job.model_dump(include=JobView.model_fields.keys() - {"artifacts"}),
        url=url,
        interest=f"{url}/interests/{interest}" if interest else None,
        progress=Progress(stage=job.stage, stages=list(Stage)),
        report=report,
        artifacts={name: f"{url}/artifacts/{quote(name)}" for name in job.artifacts},
        archive=f"{url}/archive" if job.artifacts else None,
    )
    return Response(view.model_dump_json(), status, media_type="application/json")
