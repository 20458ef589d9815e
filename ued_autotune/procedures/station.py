"""Where a procedure runs: a site's machine, its models, and whoever watches."""

from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.history import Shot
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.paths import Predict
from ued_autotune.core.site import Site
from ued_autotune.machine.guard import Guard, Writer
from ued_autotune.machine.hardware import Hardware
from ued_autotune.machine.supervisor import Supervisor

if TYPE_CHECKING:
    from ued_autotune.diagnostics.reader import Reader
    from ued_models.gts.model import GtsModel


class Station:
    """The models are imported when they are first needed: a restore needs none."""

    def __init__(
        self, site: Site, hardware: Hardware, supervisor: Supervisor | None = None
    ) -> None:
        self.site, self.hardware = site, hardware
        self.supervisor = supervisor or Supervisor(site.mode)

    def diagnoser(self) -> Reader:
        from ued_autotune.diagnostics.choice import diagnoser_for

        return diagnoser_for(self.site)

    def gts(self) -> GtsModel:
        from ued_models.gts.model import GtsModel

        return GtsModel(self.site)

    def predictor(self) -> Predict | None:
        return self.gts().beam_at if self.site.limits.pointing_urad else None

    def guard(self, home: Knobs | None = None, holding: bool = False) -> Writer:
        return Guard(self.site, self.hardware, self.supervisor, self.predictor(), home, holding)

    def shots(self) -> Generator[Shot]:
        """Shots whose exposure began after this call."""
        diagnoser, charge_pc = (
            self.diagnoser(),
            self.site.controls(self.hardware.setpoints())[CHARGE],
        )
        with closing(self.hardware.frames()) as frames:
            for frame in frames:
                yield Shot(frame, diagnoser(frame.pixels, charge_pc))
