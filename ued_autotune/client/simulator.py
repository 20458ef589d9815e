"""Starting the soft IOC as a process of its own."""

import os
import sys
import tempfile
from os import PathLike

from ued_autotune.client.processes import Server, module_command, site_options
from ued_autotune.core.loopback import private_loopback
from ued_autotune.core.site import load_site, revised


def simulator_command(
    site: str | PathLike[str] | None,
    prefix: str | None,
    seed: int,
    ideal: bool,
    rate_hz: float,
    drift: float,
) -> list[str]:
    options = [f"--seed={seed}", f"--rate={rate_hz}", f"--drift={drift}", *["--ideal"] * ideal]
    return module_command("ioc_sim", *site_options(site, prefix), *options)


class Simulator(Server):
    """A simulated machine on loopback, for the length of a `with` block. Connect to its `site`.

    Unless this process already speaks Channel Access, it is first moved to free ports.
    """

    def __init__(
        self,
        site: str | PathLike[str] | None = None,
        *,
        prefix: str = "SIM:UED:",
        seed: int = 0,
        ideal: bool = False,
        rate_hz: float = 120.0,
        drift: float = 0.0,
    ) -> None:
        self._data = (
            tempfile.TemporaryDirectory()
        )  # what is learned of one seed is no use for another
        changes = {"prefix": prefix, "mode": "control", "loopback": True, "data": self._data.name}
        described = load_site(site)
        if described.data and (described.data / "models").is_dir() and not described.models:
            changes["models"] = described.data / "models"
        self.site = revised(described, **changes)
        if getattr(sys.modules.get("epics.ca"), "libca", None) is None:
            os.environ.update(private_loopback())
        super().__init__("simulator", simulator_command(site, prefix, seed, ideal, rate_hz, drift))
