"""A job and its artifacts as clients see them."""

from __future__ import annotations

from datetime import datetime
from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict

from satura._driver.progress import Stage
from satura._report.schema import Report
from satura.service.api.bodies import stream_file
from satura.service.problems import Problem
from satura.service.store.jobs import JobStore
from satura.service.store.records import Job, State

BINARY = "application/octet-stream"
MEDIA_TYPES = {
    ".json": "application/json",
    ".html": "text/html",
    **dict.fromkeys((".txt", ".dot", ".ll", ".s", ".h", ".egg"), "text/plain"),
}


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
    error: Problem | None
    """Present if the job has failed."""


def job_url(request: Request, job_id: str) -> str:
    return str(request.url_for("get_job", id=job_id))


def read_report(store: JobStore, job: Job) -> Report:
    with store.open_artifact(job, "report.json") as file:
        return Report.model_validate_json(file.read())


def job_response(request: Request, store: JobStore, job: Job, status: int = 200) -> Response:
    url = job_url(request, job.id)
    view = JobView(
        **job.model_dump(include=JobView.model_fields.keys() - {"artifacts"}),
        url=url,
        progress=Progress(stage=job.stage, stages=list(Stage)),
        report=read_report(store, job) if job.state == "succeeded" else None,
        artifacts={name: f"{url}/artifacts/{quote(name)}" for name in job.artifacts},
    )
    return Response(view.model_dump_json(), status, media_type="application/json")


def artifact_response(store: JobStore, job: Job, name: str) -> Response:
    file = store.open_artifact(job, name)
    media_type = MEDIA_TYPES.get(PurePosixPath(name).suffix, BINARY)
    disposition = "attachment" if media_type == BINARY else "inline"
    headers = {
        "Content-Disposition": f'{disposition}; filename="{quote(name)}"',
        # An artifact holds text from an upload, so it never gets this origin's rights.
        "Content-Security-Policy": "sandbox allow-scripts allow-downloads",
        "X-Content-Type-Options": "nosniff",
    }
    return stream_file(file, job.artifacts[name], media_type, headers)
