"""Commands that start a server or a window, and the one that drives the daemon."""

import os
from typing import Annotated

from typer import Argument, Exit, Option

from ued_autotune.cli.options import AsJson, Prefix, Rate, Seed, SiteFile
from ued_autotune.core.errors import InputError, unknown_name


def sim(
    prefix: Prefix = None,
    seed: Seed = 0,
    ideal: Annotated[bool, Option("--ideal", help="No hidden calibration errors.")] = False,
    rate_hz: Rate = 120.0,
    drift: Annotated[float, Option(min=0, max=1e5, help="Hours of drift in an hour.")] = 0.0,
    site: SiteFile = None,
) -> None:
    """Serve a simulated machine on loopback, until Ctrl-C."""
    from ued_autotune.client.simulator import simulator_command

    command = simulator_command(site, prefix, seed, ideal, rate_hz, drift)
    os.execv(command[0], command)


def daemon(
    prefix: Prefix = None,
    site: SiteFile = None,
    until_input_ends: Annotated[bool, Option("--until-input-ends", hidden=True)] = False,
) -> None:
    """Diagnose every shot, publish it as PVs, and be the machine's one writer. It starts disarmed."""
    import signal
    import threading

    from ued_autotune.cli.output import tell
    from ued_autotune.client.processes import site_options
    from ued_autotune.core.site import load_site, revised
    from ued_autotune.service.daemon import run_daemon

    def end_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if until_input_ends:
        threading.Thread(target=end_with_parent, daemon=True).start()
    described = revised(load_site(site), prefix=prefix)
    run_daemon(described, site_options(site, prefix), tell, lambda line: print(line, flush=True))


def ctl(
    command: Annotated[
        str,
        Argument(
            help="status, mode, goal, tune, hold, pause, resume, abort, revert, accept or reject."
        ),
    ],
    value: Annotated[list[str] | None, Argument(help="The mode, or the goal's words.")] = None,
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Give the running daemon a command, or show its state."""
    import time
    from contextlib import closing

    from ued_autotune.cli import output
    from ued_autotune.client.daemon_link import DaemonLink
    from ued_autotune.core.site import load_site, revised
    from ued_autotune.service.protocol import COMMANDS

    if command not in (known := ("status", "mode", "goal", *COMMANDS)):
        raise InputError(unknown_name("command", command, known))
    if value and command not in ("mode", "goal"):
        raise InputError(f"{command} takes no value")
    words = " ".join(value or ())
    with closing(DaemonLink(revised(load_site(site), prefix=prefix))) as link:
        if command != "status":
            link.ask(command, **{"mode": {"mode": words}, "goal": {"text": words}}.get(command, {}))
            time.sleep(0.1)
        status = link.status()
    if as_json:
        print(output.as_json(status))
    else:
        shown = ("state", "mode", "job", "outcome", "reason", "machine_trouble", "camera_trouble")
        print(
            "\n".join([*(f"{k}: {status[k]}" for k in shown if status.get(k)), *status["notices"]])
        )


def panel(
    demo: Annotated[
        bool, Option("--demo", help="Start a simulator and a daemon too, and stop them on exit.")
    ] = False,
    read_only: Annotated[bool, Option("--read-only", help="Look, but give no commands.")] = False,
    seed: Seed = 0,
    prefix: Prefix = None,
    site: SiteFile = None,
) -> None:
    """Open the operator panel, a client of the daemon."""
    from ued_panel.launch import launch

    raise Exit(launch(site, prefix, demo=demo, read_only=read_only, seed=seed))
