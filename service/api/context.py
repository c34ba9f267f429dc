"""What a route is given besides its request."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import contextmanager_in_threadpool

from satura.service.jobs.service import Service


async def _service(request: Request) -> Service:
    return request.app.state.service


ServiceDep = Annotated[Service, Depends(_service)]


@asynccontextmanager
async def scratch_folder(service: Service) -> AsyncIterator[Path]:
    async with contextmanager_in_threadpool(service.scratch.folder()) as folder:
        yield folder
