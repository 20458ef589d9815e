"""The `ued-autotune` command. Each command imports what it needs when it runs, so --help is quick."""

import gc
import io
import os
import signal
import sys

import typer

from ued_autotune.cli import commissioning, machine, offline, scanning, serving, shots, training
from ued_autotune.core.errors import UedError

app = typer.Typer(
    help="Sets up a MeV ultrafast electron diffraction beamline by itself.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    machine.demo,
    machine.tune,
    scanning.scan,
    machine.restore,
    machine.setups,
    serving.panel,
    serving.daemon,
    serving.ctl,
    serving.sim,
    commissioning.init,
    commissioning.check,
    commissioning.calibrate,
    training.retrain,
    training.models,
    offline.track,
    offline.diffract,
    offline.diagnose,
    offline.infer,
    shots.sort,
    machine.tradeoff,
    offline.report,
    training.dataset,
    training.train,
):
    app.command(cls=scanning.ScanCommand if command is scanning.scan else None)(command)


def main() -> None:
    # Being told to end, or losing the terminal, must put the machine back as Ctrl-C does.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")  # our parallelism is by frame and by run
    if isinstance(sys.stdout, io.TextIOWrapper):  # tables are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8")
    # Sweeping what the libraries have loaded, as they load and again at exit, takes a quarter of a start.
    gc.set_threshold(2000, 100, 100)
    try:
        app(prog_name="ued-autotune")
    except (UedError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
