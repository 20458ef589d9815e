"""Our servers as child processes, for the length of a `with` block."""

import os
import subprocess
import sys
import threading
from collections import deque
from os import PathLike
from types import TracebackType
from typing import Self

from ued_autotune.core.errors import MachineError

_START_TIMEOUT_S, _STOP_TIMEOUT_S = 600.0, 10.0


def site_options(site: str | PathLike[str] | None, prefix: str | None) -> list[str]:
    return [
        f"--{name}={value}"
        for name, value in (("site", site), ("prefix", prefix))
        if value is not None
    ]


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps a folder of that name in the user's directory from being run in its place.
    return [sys.executable, "-P", "-m", module, *arguments]


class Server:
    """It starts loading when it is made, and entering the block waits until it serves.

    `said` has the last lines of its output.
    """

    def __init__(self, name: str, command: list[str], **environment: str) -> None:
        self._name, self.said = name, deque(["it said nothing"], maxlen=500)
        # In a session of its own it outlives a Ctrl-C, which its client still has to clean up after.
        self.process = subprocess.Popen(
            [*command, "--until-input-ends"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            env=os.environ | environment,
        )
        self._has_answered = threading.Event()
        self.is_ready = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.said.append(line.strip().removeprefix("error: "))
                if line.startswith("ready"):
                    self.is_ready = True
                    self._has_answered.set()
        self._has_answered.set()

    def __enter__(self) -> Self:
        try:
            if not (self._has_answered.wait(_START_TIMEOUT_S) and self.is_ready):
                raise MachineError(f"the {self._name} did not start: {self.said[-1]}")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        try:
            self.process.wait(_STOP_TIMEOUT_S if self.is_ready else 0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Daemon(Server):
    def __init__(
        self,
        site: str | PathLike[str] | None = None,
        *,
        prefix: str | None = None,
        **environment: str,
    ) -> None:
        super().__init__(
            "daemon",
            module_command("ued_autotune", "daemon", *site_options(site, prefix)),
            **environment,
        )
