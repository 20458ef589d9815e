import faults
import pytest


@pytest.mark.parametrize(
    ("seed", "kind"), [*enumerate(faults.SIMULATED, 750), (50_159, "saturation")]
)
def test_a_fault_of_the_machine_leaves_it_safe_and_known(seed, kind):
    outcome, wrongs = faults.simulated_fault(seed, kind)
    assert not wrongs and outcome != "ended before the fault"


@pytest.mark.parametrize("kind", ["ioc_frozen", "we_are_killed"])
def test_a_fault_of_a_process_does_too(kind):
    assert not faults.process_fault(760, kind)[1]
