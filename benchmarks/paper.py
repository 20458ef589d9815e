"""The paper's own results, on our simulator.

python benchmarks/paper.py plain views correlations networks brightness    # or: all
"""

import os
import tempfile

import paper_gts
import paper_std
import torch
from common import run_parts

if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = paper_std.plain, paper_std.views
    parts += paper_gts.correlations, paper_gts.networks, paper_gts.brightness
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        run_parts(__doc__, {each.__name__: each for each in parts})
