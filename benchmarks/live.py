"""A simulator and its daemon as real processes, with the means to watch and disturb them."""

import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import ued_autotune as ued
from ued_autotune.client.daemon_link import DaemonLink
from ued_autotune.client.processes import Daemon
from ued_autotune.machine.channels import Channels


def until(condition, timeout_s=30.0):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {timeout_s} s")
        time.sleep(0.02)
    return value


@contextmanager
def pv(name):
    with closing(Channels([name])) as channels:
        yield channels


def get(name):
    with pv(name) as channels:
        return channels.read([name])[0]


def text(name):
    with pv(name) as channels:
        return channels.text(name)


def put(name, value):
    with pv(name) as channels:
        channels.write(name, value)
        channels.array(name)  # a round trip, so that the write has been seen


@contextmanager
def served(site_file=None, mode="control", **simulated):
    with ExitStack() as running:
        simulator = ued.Simulator(site_file, **simulated)
        running.callback(simulator.stop)
        daemon = Daemon(site_file)
        running.enter_context(daemon)
        running.enter_context(simulator)
        site = ued.load_site(site_file)
        link = running.enter_context(closing(DaemonLink(site)))
        until(lambda: (status := link.status()).get("beam") and not status["machine_trouble"])
        link.ask("mode", mode=mode)
        yield SimpleNamespace(simulator=simulator, daemon=daemon, link=link, site=site)
