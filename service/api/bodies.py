"""Streams request and response bodies, so that none is ever held in memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import BinaryIO

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import ByteSize

from satura.service.problems import Kind, ProblemError
from satura.service.settings import Settings, variable

#: Large enough that the hop to a thread costs little beside the work on a block.
_BLOCK_BYTES = 4 * 2**20


def too_large(what: str, settings: Settings, limit: str) -> ProblemError:
    size = ByteSize(getattr(settings, limit)).human_readable()
    return Kind.TOO_LARGE.error(f"{what} is larger than the limit of {size} ({variable(limit)})")


async def receive_body(
    request: Request, write: Callable[[bytes], object], settings: Settings, limit: str
) -> None:
    """Feeds the body to `write`, in a thread. `limit` names the setting that bounds its size."""

    def write_all(chunks: list[bytes]) -> None:
        for chunk in chunks:
            write(chunk)

    # One block is hashed and written while the next arrives.
    writing = asyncio.create_task(asyncio.sleep(0))
    try:
        async for block in _blocks(request, settings, limit):
            await writing
            writing = asyncio.create_task(run_in_threadpool(write_all, block))
    finally:
        await writing


async def _blocks(request: Request, settings: Settings, limit: str) -> AsyncIterator[list[bytes]]:
    """The body's chunks in groups, which are not joined because that would copy them."""
    room = getattr(settings, limit)
    if int(request.headers.get("content-length", 0)) > room:
        raise too_large("the request", settings, limit)
    chunks, block, size = request.stream(), [], 0
    while chunk := await _next_chunk(chunks, settings.upload_idle_seconds):
        block.append(chunk)
        size += len(chunk)
        if size > room:
            raise too_large("the request", settings, limit)
        if size >= _BLOCK_BYTES:
            yield block
            room, block, size = room - size, [], 0
    yield block


async def _next_chunk(chunks: AsyncIterator[bytes], seconds: float) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            return await anext(chunks, b"")
    except TimeoutError:
        raise Kind.UPLOAD_STALLED.error(f"no data arrived for {seconds:g} seconds") from None


def stream_file(
    file: BinaryIO, size: int, media_type: str, headers: Mapping[str, str]
) -> StreamingResponse:
    """Sends an open file and closes it. It stays readable if its name is removed meanwhile."""

    def blocks() -> Iterator[bytes]:
        with file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    return StreamingResponse(blocks(), 200, {"Content-Length": str(size), **headers}, media_type)
