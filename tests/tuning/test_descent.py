import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ued_autotune.tuning.descent import minimise


@given(st.floats(1, 300), st.floats(0.05, 5))
def test_it_comes_down_a_straight_slope_as_steep_as_a_missed_energy(steepness, start):
    def cost(points):
        return np.hypot(steepness * (points[:, 0] - 1), 1)

    ends, _ = minimise(
        cost, np.array([[1 + start]]), np.array([-10]), np.array([10]), np.array([0])
    )
    assert ends.item() == pytest.approx(1, abs=0.1 / steepness)
