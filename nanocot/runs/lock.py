"""One run to a folder. The operating system holds the lock, so a killed run leaves none behind."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from nanocot.process import RANK, InputError

LOCK_FILE = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Under torchrun the first process holds it for all. A folder that was made for it and not used is removed."""
    if RANK > 0:
        yield
        return
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by a run that is still going. Stop it, or name another --out") from None
    try:
        yield
    finally:
        lock.release()
        if is_new and {path.name for path in folder.glob("*")} <= {LOCK_FILE}:
            with suppress(OSError):
                (folder / LOCK_FILE).unlink(missing_ok=True)
                folder.rmdir()


def refuse_if_locked(folder: Path) -> None:
    if (folder / LOCK_FILE).exists():
        with locked(folder):
            pass
