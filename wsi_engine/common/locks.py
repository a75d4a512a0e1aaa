"""Locks between processes that end with their holder, also on file systems without `flock`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 30  # a killed holder's lease is taken over after so long


@contextmanager
def locked(path: Path, poll: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock. `poll` is called during the wait, and ends it by raising."""
    try:
        lock = _acquire(FileLock(path, fallback_to_soft=False), poll)
    except OSError:  # as on some Lustre and SMB mounts
        lock = _acquire(SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS), poll)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: BaseFileLock, poll: Callable[[], None]) -> BaseFileLock:
    while not lock.is_locked:
        poll()
        with suppress(Timeout):
            lock.acquire(timeout=1)
    return lock
