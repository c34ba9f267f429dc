"""The stored record of a job. Any change to it needs a new STORE_VERSION."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict

from satura.service.problems import Kind, Problem

#: Version 2 added `model_file`, `interests`, `input_digest` and `checksums`. Their defaults make a
#: record of version 1 one of version 2, so a store is upgraded by its number alone.
STORE_VERSION = 2

#: A job's id is the start of a SHA-256 over all that determines its result.
JOB_ID_DIGITS = 32

#: Stands for the requests whose tokens a record does not hold. It cannot be withdrawn.
LASTING = ""
_MOST_INTERESTS = 1000

State = Literal["queued", "running", "succeeded", "failed"]


def now() -> datetime:
    return datetime.now(UTC)


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    #: What the request that made the job called its model's file. It is no part of the id.
    model_file: str | None = None
    state: State = "queued"
    stage: str | None = None
    #: How often a worker has started on the job.
    attempts: int = 0
    #: Names the run that may write the outcome. A worker that was given up for dead, or whose job
    #: was deleted and sent again, finds another name here.
    run: str | None = None
    #: A token for each request that wants the unfinished job. With the last one the job goes.
    interests: tuple[str, ...] = (LASTING,)
    created_at: AwareDatetime
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    #: When the result was last made or asked for; retention counts from here.
    used_at: AwareDatetime
    #: A hash of the folder of inputs. A record of version 1 has none.
    input_digest: str | None = None
    #: Sizes in bytes, by name.
    artifacts: dict[str, int] = {}
    #: By name, as `results.checksums` gives them. A record of version 1 gets them on first use.
    checksums: dict[str, list[int]] = {}
    error: Problem | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed")

    @property
    def size(self) -> int:
        return sum(self.artifacts.values())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def is_consistent(self) -> bool:
        return (
            (self.state == "succeeded") == bool(self.artifacts)
            and (self.state == "failed") == bool(self.error)
            and (not self.checksums or self.checksums.keys() == self.artifacts.keys())
        )

    def has_result_of(self, other: Job) -> bool:
        """A job that was deleted and sent again has the same id, but other files."""
        return (self.id, self.state, self.finished_at) == (other.id, "succeeded", other.finished_at)

    def wanted_by(self, interest: str) -> Self:
        interest = interest if len(self.interests) < _MOST_INTERESTS else LASTING
        return self.replace(interests=tuple(dict.fromkeys((*self.interests, interest))))

    def queued_again(self) -> Self:
        return self.replace(state="queued", stage=None, run=None, started_at=None)

    def ended(self, state: State, **changes: Any) -> Self:
        time = now()
        return self.replace(
            state=state, run=None, interests=(), finished_at=time, used_at=time, **changes
        )

    def damaged(self, cause: str) -> Self:
        error = Kind.DAMAGED.problem(f"{cause}; send the request again to build the result anew")
        return self.ended("failed", error=error, artifacts={}, checksums={})
