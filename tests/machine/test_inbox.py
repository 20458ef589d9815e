"""Which frames a slow reader gets."""

from types import SimpleNamespace

from ued_autotune.machine.camera import _Inbox


def read_while(monkeypatch, arrivals):
    """The frame that is read, and the newest, at each tick of 2 ms, when so many arrive in that tick."""
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr("ued_autotune.machine.camera.time", clock)
    inbox, sent, read = _Inbox(1000), 0, []
    for count in arrivals:
        clock.now_s += 2e-3
        for _ in range(count):
            inbox.on_image([0], sent := sent + 1)
        if image := inbox.image(0):
            read.append((image[1], sent))
    return read


def test_a_short_stall_loses_no_frame(monkeypatch):
    read = read_while(monkeypatch, [30, *[0] * 40])
    assert [number for number, _ in read] == list(range(1, 31))


def test_a_reader_that_cannot_catch_up_gets_the_newest(monkeypatch):
    read = read_while(monkeypatch, [1, 2] * 400)
    assert max(newest - number for number, newest in read[600:]) <= 4
