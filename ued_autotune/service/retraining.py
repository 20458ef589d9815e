"""Retraining beside the daemon, in a process of its own so that it costs no frames."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from ued_autotune.core.errors import RefusedError

_PROGRESS = re.compile(r"(.+): (\d+) of (\d+)")


class Retraining:
    """`status` has what it is doing and how far it is, and at last the `result` or the `error`."""

    def __init__(self, site_options: list[str], tell: Callable[[str], None]) -> None:
        self._site_options, self._tell = site_options, tell
        self._process: subprocess.Popen[str] | None = None
        self.status: dict[str, Any] = {}

    def start(self, stage: str, settings: int) -> None:
        if self.status.get("running"):
            raise RefusedError("a model is being retrained already")
        command = [sys.executable, "-P", "-m", "ued_autotune", "retrain", stage, "--json"]
        command += [*self._site_options, *[f"--measure={settings}"] * (settings > 0)]
        self._process = process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        os.setpriority(os.PRIO_PROCESS, process.pid, 10)
        self.status = {"running": True, "stage": stage, "what": "starting", "done": 0, "of": 1}
        threading.Thread(target=self._follow, args=[process], daemon=True).start()

    def _follow(self, process: subprocess.Popen[str]) -> None:
        assert process.stderr
        last = ""
        with process:
            for line in map(str.strip, process.stderr):
                if found := _PROGRESS.fullmatch(line):
                    self.status = self.status | {
                        "what": found[1],
                        "done": int(found[2]),
                        "of": int(found[3]),
                    }
                else:
                    last = line.removeprefix("error: ")
            output = process.communicate()[0]
        ending: dict[str, Any] = (
            {"result": json.loads(output)} if output else {"error": last or "it was stopped"}
        )
        self.status = {"running": False, "stage": self.status["stage"]} | ending
        self._tell(f"retraining: {ending.get('error') or ending['result']['reason']}")

    def stop(self) -> None:
        if self._process and self._process.poll() is None:
            self._process.terminate()
