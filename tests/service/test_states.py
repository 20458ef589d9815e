import pytest
from hypothesis import given
from hypothesis import strategies as st

from ued_autotune.archive.shot_records import Recorder, read_records
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError, RefusedError
from ued_autotune.core.history import Frame, Shot
from ued_autotune.service.operators import Operators
from ued_autotune.service.states import AT_REST, NEXT, Event, State


def test_abort_is_always_heard_and_every_job_can_end():
    assert NEXT.keys() == set(State)
    for state, ways in NEXT.items():
        assert ways[Event.ABORT] in (*AT_REST, State.STOPPING)
        assert state in AT_REST or ways[Event.DONE] is State.IDLE


def test_only_a_person_leads_from_a_lost_permit_to_writing():
    writing = {
        event
        for event, to in NEXT[State.NO_PERMIT].items()
        if to in (State.RUNNING, State.REVERTING)
    }
    assert writing == {Event.RESUME, Event.REVERT}


@given(st.lists(st.sampled_from(sorted(set(Event) - {Event.ARM}))))
def test_without_arming_nothing_starts(events):
    operators = Operators(print)
    for event in events:
        if event in (Event.ABORT, Event.DISARM):
            operators.fire(event)
        else:
            with pytest.raises(RefusedError, match="disarmed"):
                operators.fire(event)
    assert operators.state is State.DISARMED


def shot(number):
    return Shot(Frame(None, 1.8e9 + number, number, number % 2), Beam(energy_mev=3 + number * 1e-4))


def test_records_stay_within_their_limit_and_keep_the_newest(tmp_path):
    recorder = Recorder(tmp_path, 0.05)
    for number in range(3000):
        recorder.add(shot(number))
    recorder.close()
    assert 35_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 50_000
    found = read_records(tmp_path, {0, 2999})
    assert (
        found.keys() == {2999}
        and found[2999][0].energy_mev == 3.2999
        and found[2999][1]["pump_on"] == 1
    )
    recorder.add(shot(2999))
    recorder.close()
    with pytest.raises(InputError, match="recorded twice"):
        read_records(tmp_path, {2999})


def test_a_disk_that_cannot_be_written_stops_only_the_recording(tmp_path):
    (tmp_path / "file").touch()
    recorder = Recorder(tmp_path / "file", 1)
    recorder.add(shot(1))
    assert "not being recorded" in recorder.trouble


def test_a_revert_that_comes_as_the_job_ends_is_not_lost():
    operators = Operators(print)
    operators.set_mode("control")
    operators.start("tune")
    operators.fire(Event.REVERT)
    assert [operators.finish("done"), operators.finish("back")] == [False, True]
