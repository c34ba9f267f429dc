"""The stored record of a job. A change that old records do not fit needs a new STORE_VERSION."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from satura.service.problems import Problem

STORE_VERSION = 1

#: A job's id is the start of a SHA-256 over all that determines its result.
JOB_ID_DIGITS = 32

State = Literal["queued", "running", "succeeded", "failed"]


def now() -> datetime:
    return datetime.now(UTC)


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    state: State = "queued"
    stage: str | None = None
    #: How often a worker has started on the job.
    attempts: int = 0
    #: Names the run that may write the outcome. A worker that was given up for dead, or whose job
    #: was deleted and sent again, finds another name here.
    run: str | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    #: When the result was last made or asked for; retention counts from here.
    used_at: datetime
    #: Sizes in bytes, by name.
    artifacts: dict[str, int] = {}
    error: Problem | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed")

    @property
    def size(self) -> int:
        return sum(self.artifacts.values())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def queued_again(self) -> Self:
        return self.replace(state="queued", stage=None, run=None, started_at=None)

    def ended(self, state: State, **changes: Any) -> Self:
        time = now()
        return self.replace(state=state, run=None, finished_at=time, used_at=time, **changes)
