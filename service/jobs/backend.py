"""The parts that the service and the workers both stand on, chosen by the settings."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from satura._process import temporary
from satura.ir.errors import OptionError
from satura.service.children.spawner import Spawner
from satura.service.container import Container
from satura.service.settings import Settings
from satura.service.store.files import Files, LocalFiles
from satura.service.store.jobs import JobStore
from satura.service.store.locks import FileLocks, Locks
from satura.service.store.scratch import Scratch

if TYPE_CHECKING:
    from satura.service.jobs.broker import Broker


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.broker = _connect_broker(settings)
        try:
            files, local = _open_files(settings.store_url)
            self.locks: Locks = self.broker.locks if self.broker else FileLocks(local / "locks")
            self.store = JobStore(files, self.locks)
            self.scratch = Scratch(local / "scratch")
        except OSError as error:
            raise OptionError(f"SATURA_STORE_URL cannot be used: {error}") from error
        self.spawner = Spawner(settings, Container.detect().children_bytes)

    def lease(self, job_id: str) -> AbstractContextManager[bool]:
        """Tries for the lock that a job's runner holds from start to end."""
        return self.locks.lease(f"{job_id}.lease")

    def clear_abandoned(self) -> None:
        """Removes the local folders of processes that were killed."""
        self.scratch.clear_abandoned()
        temporary.clear_abandoned(Path(tempfile.gettempdir()))

    def close(self) -> None:
        self.spawner.close()


@contextmanager
def _cluster_extra(variable: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise OptionError(
            f"{variable} needs a package that is not installed ({error}): "
            "install satura with its 'cluster' extra, as in pip install '.[cluster]'"
        ) from error


def _connect_broker(settings: Settings) -> Broker | None:
    if settings.broker_url is None:
        return None
    with _cluster_extra("SATURA_BROKER_URL"):
        from satura.service.jobs.broker import Broker
    return Broker(settings.broker_url.get_secret_value(), settings.lease_seconds)


def _open_files(url: str) -> tuple[Files, Path]:
    """The store's files, and a local folder for scratch files and locks."""
    location = url.removeprefix("file://")
    if "://" not in location:
        # Scratch files share the store's file system, so that storing them is a rename.
        root = Path(location).expanduser().resolve()
        return LocalFiles(root), root

    with _cluster_extra("SATURA_STORE_URL"):
        from satura.service.store.bucket import BucketFiles

        try:
            files = BucketFiles(url)
        except ValueError as error:
            raise OptionError(f"SATURA_STORE_URL cannot be used: {error}") from error
    local = Path(tempfile.gettempdir(), f"satura-{os.getuid()}")
    local.mkdir(mode=0o700, exist_ok=True)
    if local.lstat().st_uid != os.getuid():
        raise OptionError(f"{local} belongs to another user: set TMPDIR to another folder")
    return files, local
