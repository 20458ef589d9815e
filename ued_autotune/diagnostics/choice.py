"""The reader that a site needs, kept for as long as the site and its model stay the same."""

from ued_autotune.core.site import SiteLike, load_site
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_autotune.diagnostics.reader import Reader
from ued_models.store import model_stamp

_latest: list[tuple[object, Reader]] = []


def diagnoser_for(site: SiteLike) -> Reader:
    site, kept = load_site(site), _latest[:]
    maps = site.camera.pixel_maps
    key = (
        site.sample,
        site.camera,
        site.energy_range_mev,
        site.beamline.fixed,
        model_stamp(site, "std"),
        maps and maps.stat().st_mtime_ns,
    )
    if kept and kept[0][0] == key:
        return kept[0][1]
    if site.sample.polycrystalline:
        from ued_autotune.diagnostics.ring_diagnoser import (
            RingDiagnoser,  # scipy.signal is slow to import
        )

        reader: Reader = RingDiagnoser(site)
    else:
        reader = Diagnoser(site).warmed_up()
    _latest[:] = [(key, reader)]
    return reader
