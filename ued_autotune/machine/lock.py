"""One writer to a machine at a time, among the processes of this computer."""

import getpass
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ued_autotune.archive.site_data import machine_identity
from ued_autotune.core.errors import RefusedError
from ued_autotune.core.site import Site

DAEMON = "the daemon"


def this_process() -> str:
    return f"process {os.getpid()} of {getpass.getuser()}"


def _lock_and_note(site: Site) -> tuple[FileLock, Path]:
    path = Path(tempfile.gettempdir()) / f"ued-autotune-{machine_identity(site)}"
    lock = FileLock(path.with_suffix(".lock"), mode=0o666, thread_local=False)
    return lock, path.with_suffix(".holder")


def holder(site: Site) -> str:
    """Who is the site's writer now, if anyone is."""
    lock, note = _lock_and_note(site)
    try:
        with lock.acquire(timeout=0):
            return ""
    except Timeout:
        with suppress(OSError):
            return note.read_text()
    except OSError:  # taking the lock will say why; reading needs none
        return ""
    return "another process"


@contextmanager
def sole_writer(site: Site, role: str = "") -> Iterator[None]:
    """The operating system frees the lock when its holder dies, however it dies."""
    lock, note = _lock_and_note(site)
    try:
        lock.acquire(timeout=0.1)  # another process may only be asking who holds it
    except Timeout:
        who = holder(site) or "another process"
        raise RefusedError(f"{who} is already writing to {site.prefix or site.name}") from None
    try:
        with suppress(OSError):  # the note only improves another writer's message
            note.unlink(missing_ok=True)
            with note.open("x") as file:
                file.write(f"{role} ({this_process()})" if role else this_process())
        yield
    finally:
        with suppress(OSError):
            note.unlink()
        lock.release()
