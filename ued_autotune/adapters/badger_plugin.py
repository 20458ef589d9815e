"""ued-autotune's Badger environment. `ued_autotune.adapters.badger` copies this file to Badger.

Badger has a Python of its own, from 3.11, so nothing here imports ued_autotune. Badger also forks
for each run, which Channel Access does not survive. So each of its processes starts a helper in our
Python, which ends when it does.
"""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any, ClassVar

from badger import environment

_COMMAND = json.loads(Path(__file__).with_name("helper.json").read_text())


@functools.cache
def _helper(process_id: int) -> "subprocess.Popen[str]":
    return subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _ask(method: str, *arguments: Any) -> Any:
    if _helper(os.getpid()).poll() is not None:
        _helper.cache_clear()
    helper = _helper(os.getpid())
    assert helper.stdin and helper.stdout
    print(json.dumps([method, arguments]), file=helper.stdin, flush=True)
    if not (line := helper.stdout.readline()):
        raise RuntimeError("the process that speaks to the machine has ended")
    if "error" in (reply := json.loads(line)):
        raise RuntimeError(reply["error"])
    return reply["result"]


_SITE = _ask("describe")


class Environment(environment.Environment):
    name: ClassVar[str] = _SITE["name"]
    variables: ClassVar[dict[str, list[float]]] = _SITE["variables"]
    observables: ClassVar[list[str]] = _SITE["observables"]
    frames: int = 20

    def get_variables(self, variable_names: list[str]) -> dict[str, float]:
        found = _ask("setpoints")
        return {name: found[name] for name in variable_names}

    def set_variables(self, variable_inputs: dict[str, float]) -> None:
        _ask("move", {name: float(value) for name, value in variable_inputs.items()})

    def get_observables(self, observable_names: list[str]) -> dict[str, Any]:
        beam = _ask("measure", self.frames)
        return {name: beam[name] for name in observable_names}
