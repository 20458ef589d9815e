"""Starting the soft IOC as a process of its own."""

import os
import subprocess
import sys
import threading
from os import PathLike
from types import TracebackType
from typing import Self

from ued_autotune.core.errors import MachineError
from ued_autotune.core.loopback import private_loopback
from ued_autotune.core.site import load_site, revised

_START_TIMEOUT_S = 600.0


def simulator_command(
    site: str | PathLike[str] | None, prefix: str | None, seed: int, ideal: bool, rate_hz: float
) -> list[str]:
    options = {"site": site, "prefix": prefix, "seed": seed, "rate": rate_hz}
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    # -P keeps a folder called ioc_sim in the user's directory from being run in its place.
    return [sys.executable, "-P", "-m", "ioc_sim", *given, *["--ideal"] * ideal]


class Simulator:
    """A simulated machine on loopback, for the length of a `with` block. Connect to its `site`.

    Unless this process already speaks Channel Access, it is first moved to free ports. The
    simulator starts loading when it is made, and entering the block waits until it serves.
    """

    def __init__(
        self,
        site: str | PathLike[str] | None = None,
        *,
        prefix: str = "SIM:UED:",
        seed: int = 0,
        ideal: bool = False,
        rate_hz: float = 120.0,
    ) -> None:
        self.site = revised(load_site(site), prefix=prefix, mode="control", loopback=True)
        if getattr(sys.modules.get("epics.ca"), "libca", None) is None:
            os.environ.update(private_loopback())
        command = [*simulator_command(site, prefix, seed, ideal, rate_hz), "--until-input-ends"]
        # In a session of its own it outlives a Ctrl-C, which its client still has to clean up after.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        assert self.process.stdout
        watchdog, said = threading.Timer(_START_TIMEOUT_S, self.process.kill), ["it said nothing"]
        watchdog.start()
        try:
            for line in self.process.stdout:
                if line.startswith("ready"):
                    # Keep reading, or a full pipe would stop it.
                    threading.Thread(target=self.process.stdout.read, daemon=True).start()
                    return self
                said.append(line.strip().removeprefix("error: "))
            raise MachineError(f"the simulator did not start: {said[-1]}")
        except BaseException:
            self.stop()
            raise
        finally:
            watchdog.cancel()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()
