import re
import subprocess
import sys
from pathlib import Path

import ued_autotune as ued

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_python_example_runs(tmp_path):
    line = [sys.executable, "-c", example("commands.md", "python")]
    assert "reached" in subprocess.check_output(line, cwd=tmp_path, text=True)


def test_the_site_example_loads(tmp_path):
    (tmp_path / "site.toml").write_text(example("site-file.md", "toml"))
    assert ued.load_site(tmp_path / "site.toml").sample.thickness_nm == 20
