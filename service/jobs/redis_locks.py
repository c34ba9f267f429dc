"""The locks of a cluster. Redis may forget them at any time, and lets them expire."""

from __future__ import annotations

import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import kombu.exceptions
import redis
import redis.exceptions
import redis.lock

from satura.service.problems import Kind

log = logging.getLogger(__name__)

_RENEWALS_PER_LIFE = 4


@contextmanager
def reachable() -> Iterator[None]:
    """The probes need no key, so the answer names the kind of failure and not the address."""
    try:
        yield
    except redis.exceptions.LockError as error:
        raise Kind.UNAVAILABLE.error("the broker has lost a lock that was in use") from error
    except (redis.RedisError, kombu.exceptions.OperationalError) as error:
        if isinstance(error, redis.AuthenticationError):
            cause = "refuses the user name or the password"
        elif "CERTIFICATE_VERIFY_FAILED" in str(error):
            cause = "has a certificate that is not trusted, or is for another host"
        elif isinstance(error, redis.ResponseError):
            cause = f"refuses a command: {error}"
        else:
            cause = "cannot be reached"
        raise Kind.UNAVAILABLE.error(f"the broker {cause}") from error


class RedisLocks:
    """Implements `Locks`. Half of `lease_seconds` is a lock's life, and half is the grace."""

    def __init__(self, client: redis.Redis, lease_seconds: float) -> None:
        self._redis = client
        self._life = self.grace_seconds = lease_seconds / 2
        self._held: dict[tuple[int, str], redis.lock.Lock] = {}

    def hold(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self._hold(name, wait, retake=False)

    def lease(self, name: str) -> AbstractContextManager[bool]:
        return self._hold(name, wait=False, retake=True)

    @reachable()
    def confirm(self, name: str) -> None:
        self._held[threading.get_ident(), name].reacquire()

    @contextmanager
    def _hold(self, name: str, wait: bool, retake: bool) -> Iterator[bool]:
        lock = self._redis.lock(
            f"satura:lock:{name}", timeout=self._life, sleep=0.02, thread_local=False
        )
        token, key = secrets.token_hex(16), (threading.get_ident(), name)
        with reachable():
            held = lock.acquire(blocking=wait, token=token)
        if not held:
            yield False
            return
        released = threading.Event()
        renewal = (lock, token if retake else None, released)
        threading.Thread(target=self._renew, args=renewal, daemon=True).start()
        self._held[key] = lock
        try:
            yield True
        finally:
            del self._held[key]
            released.set()
            with suppress(redis.RedisError):
                lock.release()

    def _renew(self, lock: redis.lock.Lock, token: str | None, released: threading.Event) -> None:
        """With a `token`, a lock that has been lost is taken again if it is free."""
        failing = False
        while not released.wait(self._life / _RENEWALS_PER_LIFE):
            try:
                if not (token and lock.acquire(blocking=False, token=token)):
                    lock.reacquire()
                failing = False
            except redis.RedisError:
                if not failing and not released.is_set():
                    log.warning("A lock could not be renewed", extra={"lock": lock.name})
                failing = True
