"""Streams request and response bodies, so that none is ever held in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO

import anyio
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import ByteSize

from satura.service.problems import Kind, ProblemError
from satura.service.settings import Settings, variable

#: Large enough that the hop to a thread costs little beside the work on a block.
_BLOCK_BYTES = 2**20


def too_large(what: str, settings: Settings, limit: str) -> ProblemError:
    size = ByteSize(getattr(settings, limit)).human_readable()
    return Kind.TOO_LARGE.error(f"{what} is larger than the limit of {size} ({variable(limit)})")


async def receive_body(
    request: Request, write: Callable[[bytes], object], settings: Settings, limit: str
) -> None:
    """Feeds the body to `write`, in a thread. `limit` names the setting that bounds its size."""
    room = getattr(settings, limit)
    if int(request.headers.get("content-length", 0)) > room:
        raise too_large("the request", settings, limit)
    chunks, block = request.stream(), bytearray()
    while True:
        try:
            with anyio.fail_after(settings.upload_idle_seconds):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise Kind.UPLOAD_STALLED.error(
                f"no data arrived for {settings.upload_idle_seconds:g} seconds"
            ) from None
        block += chunk or b""
        if len(block) > room:
            raise too_large("the request", settings, limit)
        if block and (chunk is None or len(block) >= _BLOCK_BYTES):
            await run_in_threadpool(write, bytes(block))
            room -= len(block)
            block.clear()
        if chunk is None:
            return


def stream_file(
    file: BinaryIO, size: int, media_type: str, headers: Mapping[str, str]
) -> StreamingResponse:
    """Sends an open file and closes it. It stays readable if its name is removed meanwhile."""

    def blocks() -> Iterator[bytes]:
        with file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    return StreamingResponse(blocks(), 200, {"Content-Length": str(size), **headers}, media_type)
