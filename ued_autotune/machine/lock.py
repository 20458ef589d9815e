"""One writer to a machine at a time, among the processes of this computer."""

import getpass
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ued_autotune.core.errors import RefusedError
from ued_autotune.core.site import Site


@contextmanager
def sole_writer(site: Site) -> Iterator[None]:
    """The operating system frees the lock when its holder dies, however it dies."""
    # Simulators on different ports are different machines, although their PVs share names.
    ports = [os.environ.get(name) for name in ("EPICS_CA_ADDR_LIST", "EPICS_CA_SERVER_PORT")]
    identity = repr(
        (site.prefix + min(spec.pv for spec in site.knobs.values()), site.loopback and ports)
    )
    path = (
        Path(tempfile.gettempdir())
        / f"ued-autotune-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    )
    lock, note = (
        FileLock(path.with_suffix(".lock"), timeout=0, mode=0o666),
        path.with_suffix(".holder"),
    )
    try:
        lock.acquire()
    except Timeout:
        holder = "another process"
        with suppress(OSError):
            holder = note.read_text()
        raise RefusedError(f"{holder} is already writing to {site.prefix or site.name}") from None
    try:
        with suppress(OSError):  # the note only improves another writer's message
            note.unlink(missing_ok=True)
            with note.open("x") as file:
                file.write(f"process {os.getpid()} of {getpass.getuser()}")
        yield
    finally:
        with suppress(OSError):
            note.unlink()
        lock.release()
