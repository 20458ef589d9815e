"""Daemons and IOCs that die, and a daemon that takes commands from nobody here."""

from contextlib import closing

import pytest
from live import get, served, until

import ued_autotune as ued
from ued_autotune.client.daemon_link import DaemonLink
from ued_autotune.client.processes import Daemon


def test_after_a_kill_it_starts_disarmed_says_so_and_can_revert(site):
    with served(seed=741) as live, ued.connect(site) as session:
        start = session.setpoints()
        live.link.ask("tune")
        until(lambda: session.setpoints() != start)
        live.daemon.process.kill()
        live.link.close()
        with Daemon(), closing(DaemonLink(site)) as link:
            status = until(link.status)
            assert status["state"] == "disarmed" and "was interrupted" in status["reason"]
            link.ask("mode", mode="control")
            until(lambda: session.knobs() == session.setpoints())
            link.ask("revert")
            until(lambda: session.setpoints() == start)


def test_it_outlives_its_ioc_and_being_stopped_puts_a_run_back(site):
    with served(seed=742) as live:
        live.simulator.process.kill()
        until(lambda: live.link.status()["machine_trouble"], 3)
        until(lambda: get("SIM:UED:AUTO:BEAM:energy_mev")["severity"] == 3, 3)
        with ued.Simulator(seed=742), ued.connect(site) as session:
            until(
                lambda: live.link.status()["beam"] and not live.link.status()["machine_trouble"], 15
            )
            start = session.setpoints()
            live.link.ask("tune")
            until(lambda: session.setpoints() != start)
            live.daemon.process.terminate()
            assert live.daemon.process.wait(30) == 0 and session.setpoints() == start


def test_hosts_that_are_not_listed_may_only_read_and_the_sites_mode_is_a_ceiling(tmp_path):
    head = 'loopback = true\nprefix = "SIM:UED:"\n'
    (path := tmp_path / "site.toml").write_text(head + '[daemon]\ncommand_hosts = ["127.0.0.2"]')
    with Daemon(path), closing(DaemonLink(ued.load_site(path), also=("START", "MODE"))) as link:
        assert not any(link.channels.can_write(link.prefix + name) for name in ("START", "MODE"))
        with pytest.raises(ued.RefusedError, match="command_hosts"):
            link.ask("abort")
    path.write_text(head)
    with (
        Daemon(path),
        closing(DaemonLink(ued.load_site(path))) as link,
        pytest.raises(ued.RefusedError, match="no more than observe"),
    ):
        link.ask("mode", mode="control")
