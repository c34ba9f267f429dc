"""Sends artifacts and archives, with the validators and ranges of RFC 9110."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from satura.service.api.archive import Part, archive_parts
from satura.service.api.errors import problem_response
from satura.service.api.headers import is_head, list_header
from satura.service.problems import Kind
from satura.service.store.jobs import JobStore
from satura.service.store.records import Job
from satura.service.store.results import StoredResult

BINARY = "application/octet-stream"
ZIP = "application/zip"
MEDIA_TYPES = {
    ".json": "application/json",
    ".html": "text/html",
    **dict.fromkeys((".txt", ".dot", ".ll", ".s", ".c", ".h", ".egg"), "text/plain"),
}

_ONE_RANGE = re.compile(r"bytes=\s*([0-9]{0,100})-([0-9]{0,100})\s*", re.IGNORECASE)


def artifact_response(request: Request, store: JobStore, job: Job, name: str) -> Response:
    if name not in job.artifacts:
        raise Kind.NOT_FOUND.error(
            f"the job has no artifact {name!r}; it has {', '.join(job.artifacts)}"
        )
    media_type = MEDIA_TYPES.get(PurePosixPath(name).suffix, BINARY)
    with store.reading(job) as result:
        return _download(request, store, result, [name], name, media_type)


def archive_response(request: Request, store: JobStore, job: Job) -> Response:
    name = f"{PurePosixPath(job.model_file or 'model').stem}-satura.zip"
    with store.reading(job) as result:
        return _download(request, store, result, archive_parts(result), name, ZIP)


def _download(
    request: Request,
    store: JobStore,
    result: StoredResult,
    parts: Sequence[Part],
    name: str,
    media_type: str,
) -> Response:
    job = result.job
    sizes = [len(part) if isinstance(part, bytes) else job.artifacts[part] for part in parts]
    total, tag = sum(sizes), _entity_tag(job, parts)
    # A job that is deleted and sent again has the same URLs, so a cache must ask each time.
    headers = {"ETag": tag, "Cache-Control": "private, no-cache"}
    span = None
    if request.method == "GET":
        if _matches(request, "if-match", tag) is False:
            raise Kind.CHANGED.error(f"the file's ETag is now {tag}")
        if _matches(request, "if-none-match", tag, f"W/{tag}"):
            return Response(None, 304, headers)
        span = _requested_range(request, tag, total)
    if span is not None:
        if not span:
            problem = Kind.BAD_RANGE.problem(f"the file has {total:,} bytes")
            return problem_response(request, problem, {"Content-Range": f"bytes */{total}"})
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{total}"
    status, span = (206, span) if span else (200, range(total))
    headers |= {
        "Accept-Ranges": "bytes",
        "Content-Length": str(len(span)),
        "Content-Disposition": _disposition(name, inline=media_type not in (BINARY, ZIP)),
        # An artifact holds text from an upload, so it never gets this origin's rights.
        "Content-Security-Policy": "sandbox allow-scripts allow-downloads",
        "X-Content-Type-Options": "nosniff",
    }
    if is_head(request):
        return Response(None, status, headers, media_type)
    return StreamingResponse(_body(store, result, parts, sizes, span), status, headers, media_type)


def _body(
    store: JobStore, result: StoredResult, parts: Sequence[Part], sizes: Sequence[int], span: range
) -> Iterator[bytes]:
    """All is opened and checked at once, while a failure can still be answered as one."""
    pieces: list[Iterable[bytes]] = []
    offset = 0
    with ExitStack() as opening:
        for part, size in zip(parts, sizes):
            start, stop = max(span.start - offset, 0), min(span.stop - offset, size)
            offset += size
            if start >= stop:
                continue
            if isinstance(part, bytes):
                pieces.append([part[start:stop]])
            else:
                pieces.append(opening.enter_context(result.open(part, range(start, stop))))
        files = opening.pop_all()

    def blocks() -> Iterator[bytes]:
        with files, store.watching(result.job):
            for piece in pieces:
                yield from piece

    return blocks()


def _entity_tag(job: Job, parts: Sequence[Part]) -> str:
    digest = hashlib.sha256(repr((job.id, str(job.finished_at), list(parts))).encode())
    return f'"{digest.hexdigest()[:32]}"'


def _matches(request: Request, header: str, *tags: str) -> bool | None:
    """None if the request has no such condition."""
    offered = list_header(request, header).replace(",", " ").split()
    return not {"*", *tags}.isdisjoint(offered) if offered else None


def _requested_range(request: Request, tag: str, total: int) -> range | None:
    """Empty if it lies outside the file. Any request but one for a single range gets the whole."""
    match = _ONE_RANGE.fullmatch(request.headers.get("range", ""))
    if not match or not any(match.groups()) or request.headers.get("if-range", tag) != tag:
        return None
    first, last = match.groups()
    if not first:
        return range(max(total - int(last), 0), total) if total else None
    if last and int(last) < int(first):
        return None
    return range(min(int(first), total), min(int(last) + 1, total) if last else total)


def _disposition(name: str, inline: bool) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'{"inline" if inline else "attachment"}; filename="{plain}"{exact}'
