"""`python -m ioc_sim`, the process behind `ued-autotune sim` and `demo`."""

import argparse
import asyncio
import contextlib
import os
import sys
import threading

from ued_autotune.core.errors import InputError, UedError
from ued_autotune.core.loopback import stay_on_loopback
from ued_autotune.core.site import load_site, revised


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ioc_sim")
    parser.add_argument("--site")
    parser.add_argument("--prefix")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ideal", action="store_true")
    parser.add_argument("--rate", type=float, default=120.0)
    parser.add_argument("--drift", type=float, default=0.0)
    parser.add_argument("--until-input-ends", action="store_true", help="stop when the parent does")
    options = parser.parse_args()
    if options.until_input_ends:
        threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    try:
        with contextlib.suppress(KeyboardInterrupt):
            _serve(options)
    except UedError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


def _serve(options: argparse.Namespace) -> None:
    # A simulator that serves a real site's names must never be found by that site's clients.
    stay_on_loopback()
    from threadpoolctl import threadpool_limits

    from ioc_sim.area_detector import FASTEST_HZ, SLOWEST_HZ
    from ioc_sim.ioc import Ioc
    from ioc_sim.machine import SimulatedMachine

    if not SLOWEST_HZ <= options.rate <= FASTEST_HZ:
        raise InputError(f"the rate must be from {SLOWEST_HZ:g} to {FASTEST_HZ:g} Hz")
    if options.seed < 0:
        raise InputError("the seed cannot be negative")
    site = revised(load_site(options.site), prefix=options.prefix)
    threadpool_limits(1)
    ioc = Ioc(
        SimulatedMachine(site, options.seed, 0.0 if options.ideal else 1.0),
        options.rate,
        options.drift,
    )
    port = os.environ.get("EPICS_CA_SERVER_PORT", "5064")
    ready = f"ready: SIMULATION {site.prefix} on 127.0.0.1:{port} at {options.rate:g} Hz"
    asyncio.run(ioc.serve(lambda: print(ready, flush=True)))


if __name__ == "__main__":
    sys.exit(main())
