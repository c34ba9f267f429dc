"""Failures as clients see them: RFC 9457 problem details."""

from __future__ import annotations

import errno
from enum import Enum

from pydantic import BaseModel, ConfigDict

from satura.ir import errors

#: A detail may quote a name of any length from an upload.
_MAX_DETAIL_LENGTH = 10_000


class Problem(BaseModel):
    """What went wrong. Programs should match on `type`, and show `detail`."""

    model_config = ConfigDict(frozen=True)

    type: str
    title: str
    status: int
    detail: str


class Kind(Enum):
    """Each kind of problem, with its status and title."""

    BAD_REQUEST = 400, "The request is malformed"
    INVALID_INPUT = 400, "The inputs do not fit the model"
    UNAUTHORIZED = 401, "An API key is needed"
    FORBIDDEN = 403, "This service does not allow that"
    NOT_FOUND = 404, "Not found"
    METHOD_NOT_ALLOWED = 405, "The route does not take this method"
    UPLOAD_STALLED = 408, "The upload stalled"
    NO_RESULT = 409, "The job has no result"
    CANNOT_RUN = 409, "The result cannot run on this server"
    CANCELLED = 410, "The job was cancelled"
    DAMAGED = 410, "The job's stored files were damaged"
    CHANGED = 412, "The file has changed"
    TOO_LARGE = 413, "The request is too large"
    BAD_RANGE = 416, "The range is outside the file"
    INVALID_MODEL = 422, "The model is not valid"
    INVALID_OPTION = 422, "An option is not valid"
    INVALID_RULE = 422, "A rule is not valid"
    UNSUPPORTED = 422, "A part of the model has no native code"
    LIMIT = 422, "The job exceeds a limit"
    UNVERIFIED = 422, "No result passed verification"
    QUEUE_FULL = 429, "The queue is full"
    CRASHED = 500, "The job's process died"
    WORKER_LOST = 500, "The job's workers were lost"
    INTERNAL = 500, "The service failed"
    UNAVAILABLE = 503, "The service is not available"
    STORE_FULL = 507, "The store is full"

    def __init__(self, status: int, title: str) -> None:
        self.status = status
        self.title = title

    @property
    def type(self) -> str:
        return f"urn:satura:{self.name.lower().replace('_', '-')}"

    def problem(self, detail: str) -> Problem:
        # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        detail = detail[:_MAX_DETAIL_LENGTH].encode(errors="backslashreplace").decode()
        return Problem(type=self.type, title=self.title, status=self.status, detail=detail)

    def error(self, detail: str) -> ProblemError:
        return ProblemError(self.problem(detail))


class ProblemError(errors.Error):
    """Ends a request or a job with a problem."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem


_KINDS: dict[type[errors.Error], Kind] = {
    errors.ModelError: Kind.INVALID_MODEL,
    errors.OptionError: Kind.INVALID_OPTION,
    errors.RuleError: Kind.INVALID_RULE,
    errors.UnsupportedError: Kind.UNSUPPORTED,
    errors.LimitError: Kind.LIMIT,
    errors.VerificationError: Kind.UNVERIFIED,
    errors.InputError: Kind.INVALID_INPUT,
    errors.LoadError: Kind.CANNOT_RUN,
}


def is_disk_full(error: BaseException | None) -> bool:
    """Whether the error, or one that led to it, says that there is no room to write."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        error = error.__cause__ or error.__context__
    return False


def diagnose(error: BaseException) -> Problem | None:
    """The problem that an error stands for, or None if it is a fault in satura."""
    if isinstance(error, ProblemError):
        return error.problem
    if is_disk_full(error):
        return Kind.STORE_FULL.problem(
            "the server's disk is full: delete jobs, free some space or lower SATURA_STORE_MAX_SIZE"
        )
    for error_type, kind in _KINDS.items():
        if isinstance(error, error_type):
            return kind.problem(str(error))
    return None


def fault(error: BaseException) -> Problem:
    """The problem to answer with for an error that `diagnose` does not know."""
    return Kind.INTERNAL.problem(
        f"satura failed with {type(error).__name__}; the server's log has the details"
    )
