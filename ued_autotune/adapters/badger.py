"""A Badger environment over our guard and diagnostics.

    python -m ued_autotune.adapters.badger PLUGIN_ROOT [SITE.toml]

writes the plugin's folder, whose few lines call `environment`.
"""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from ued_autotune.client.processes import module_command
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import MachineError, UedError
from ued_autotune.core.site import load_site
from ued_autotune.service.protocol import UNITS, packed, unpacked

NAME = "ued_autotune"
_SERVE = "--serve"
_helpers: dict[tuple[int, str | None], "subprocess.Popen[str]"] = {}


def _ask(site_file: str | None, method: str, *arguments: Any) -> Any:
    """Badger forks for each run, and Channel Access does not survive that. So it is never started
    in Badger's processes: each has a fresh helper process, which ends when it does."""
    key = os.getpid(), site_file
    if key not in _helpers or _helpers[key].poll() is not None:
        command = module_command(__name__, _SERVE, *filter(None, [site_file]))
        _helpers[key] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    helper = _helpers[key]
    assert helper.stdin and helper.stdout
    print(json.dumps([method, arguments]), file=helper.stdin, flush=True)
    if not (reply := helper.stdout.readline()):
        raise MachineError("the process that speaks to the machine has ended")
    return unpacked(json.loads(reply))


def _serve(site_file: str | None = None) -> None:
    from ued_autotune.client.session import Session

    session = None
    for method, arguments in map(json.loads, sys.stdin):
        try:
            session = session or Session(site_file)
            result = getattr(session, method)(*arguments)
            if isinstance(result, Beam):
                result = result.as_dict() | {f"{name}_err": result.error(name) for name in UNITS}
            print(json.dumps({"result": result}), flush=True)
        except UedError as error:
            print(json.dumps(packed(error)), flush=True)


def environment(site_file: str | None = None) -> type:
    """The class that Badger wants. It connects only when it is first used, in the process that runs."""
    from badger.environment import Environment

    site = load_site(site_file)

    class Ued(Environment):
        name: ClassVar[str] = NAME
        variables: ClassVar[dict[str, list[float]]] = {
            k: list(v.limits) for k, v in site.knobs.items()
        }
        observables: ClassVar[list[str]] = [*UNITS, *(f"{name}_err" for name in UNITS)]
        frames: int = 20

        def get_variables(self, variable_names: list[str]) -> dict[str, float]:
            found = _ask(site_file, "setpoints")
            return {name: found[name] for name in variable_names}

        def set_variables(self, variable_inputs: dict[str, float]) -> None:
            _ask(site_file, "move", {name: float(value) for name, value in variable_inputs.items()})

        def get_observables(self, observable_names: list[str]) -> dict[str, Any]:
            beam = _ask(site_file, "measure", self.frames)
            return {name: beam[name] for name in observable_names}

    return Ued


def install(plugin_root: Path, site_file: Path | None = None) -> Path:
    load_site(site_file)
    folder = plugin_root / "environments" / NAME
    folder.mkdir(parents=True, exist_ok=True)
    (folder.parent / "__init__.py").touch()
    facts = {"name": NAME, "version": version("ued-autotune"), "description": "A MeV UED beamline"}
    (folder / "configs.yaml").write_text(json.dumps(facts | {"dependencies": ["ued-autotune"]}))
    site = site_file and str(site_file.resolve())
    code = f"from ued_autotune.adapters.badger import environment\n\nEnvironment = environment({site!r})\n"
    (folder / "__init__.py").write_text(code, encoding="utf-8")
    return folder


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        if sys.argv[1] == _SERVE:
            _serve(*sys.argv[2:])
        else:
            print(install(*map(Path, sys.argv[1:])))
    except UedError as error:
        sys.exit(f"error: {error}")
