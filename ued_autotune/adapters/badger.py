"""A Badger environment over our guard and diagnostics.

    python -m ued_autotune.adapters.badger PLUGIN_ROOT [SITE.toml]

writes the plugin's folder. The plugin runs this module again, to speak to the machine.
"""

import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ued_autotune.client.processes import module_command
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import UedError
from ued_autotune.core.site import load_site
from ued_autotune.service.protocol import UNITS, packed

NAME = "ued_autotune"
_SERVE = "--serve"


def install(plugin_root: Path, site_file: Path | None = None) -> Path:
    load_site(site_file)
    folder = plugin_root / "environments" / NAME
    folder.mkdir(parents=True, exist_ok=True)
    (folder.parent / "__init__.py").touch()
    facts = {"name": NAME, "version": version("ued-autotune"), "description": "A MeV UED beamline"}
    (folder / "configs.yaml").write_text(json.dumps(facts | {"dependencies": []}))
    site = [str(site_file.resolve())] if site_file else []
    command = module_command("ued_autotune.adapters.badger", _SERVE, *site)
    (folder / "helper.json").write_text(json.dumps(command))
    shutil.copyfile(Path(__file__).with_name("badger_plugin.py"), folder / "__init__.py")
    return folder


def _serve(site_file: str | None = None) -> None:
    """It connects only when the machine is first wanted, so Badger can list us without one."""
    session = None
    for method, arguments in map(json.loads, sys.stdin):
        try:
            if method == "describe":
                result = _description(site_file)
            else:
                from ued_autotune.client.session import Session

                session = session or Session(site_file)
                result = getattr(session, method)(*arguments)
            if isinstance(result, Beam):
                result = result.as_dict() | {f"{name}_err": result.error(name) for name in UNITS}
            print(json.dumps({"result": result}), flush=True)
        except UedError as error:
            print(json.dumps(packed(error)), flush=True)


def _description(site_file: str | None) -> dict[str, Any]:
    return {
        "name": NAME,
        "variables": {name: knob.limits for name, knob in load_site(site_file).knobs.items()},
        "observables": [*UNITS, *(f"{name}_err" for name in UNITS)],
    }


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
