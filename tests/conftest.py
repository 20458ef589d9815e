import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from ued_autotune.core.loopback import private_loopback

# Before any EPICS library starts.
os.environ.update(private_loopback(), OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["QT_QPA_PLATFORM"] = "offscreen"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def _state_for_each_module(tmp_path_factory):
    """A module's servers keep what they learn, such as a retrained model, from the next module."""
    os.environ["XDG_STATE_HOME"] = os.environ["XDG_CONFIG_HOME"] = str(
        tmp_path_factory.mktemp("state")
    )


@pytest.fixture(autouse=True)
def _state_for_each_test(tmp_path_factory, monkeypatch):
    """What one test leaves for its site must reach no other, nor the user's own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def site():
    from ued_autotune.core.site import load_site

    return load_site()


@pytest.fixture(scope="session")
def reference():
    folder = Path(__file__).resolve().parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the independent reference data are not in ../shared/reference")
    return folder


@pytest.fixture(scope="session")
def diagnoser(site):
    from ued_autotune.diagnostics.diagnoser import Diagnoser
    from ued_models.store import SHIPPED

    return Diagnoser(site, SHIPPED)


@pytest.fixture(scope="session")
def gts(site):
    from ued_models.gts.model import GtsModel
    from ued_models.store import SHIPPED

    return GtsModel(site, SHIPPED)


@pytest.fixture(scope="session")
def renderer(site):
    from ued_autotune.physics.diffraction.renderer import Renderer

    return Renderer(site.sample, site.camera)


@pytest.fixture
def knobs(site):
    return dict(zip(site.knobs, (20.0, -10.0, 50.0, 0.0, 20.0, 0.182, 0.5), strict=True))


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a scratch folder; `wait=False` gives the running process."""

    def run(*arguments, wait=True):
        line = [sys.executable, "-m", "ued_autotune", *map(str, arguments)]
        pipes = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "cwd": tmp_path,
        }
        return (
            subprocess.run(line, timeout=240, **pipes) if wait else subprocess.Popen(line, **pipes)
        )

    return run
