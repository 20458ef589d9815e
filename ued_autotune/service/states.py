"""The daemon's states. An event that the table does not list is refused."""

from enum import StrEnum


class State(StrEnum):
    DISARMED = "disarmed"
    IDLE = "idle"
    RUNNING = "running"
    PROPOSING = "proposing"
    PAUSED = "paused"
    NO_BEAM = "no beam"
    NO_PERMIT = "no permit"
    REVERTING = "reverting"
    STOPPING = "stopping"


class Event(StrEnum):
    # From people.
    ARM = "arm"
    DISARM = "disarm"
    START = "start"
    PAUSE = "pause"
    RESUME = "resume"
    ACCEPT = "accept"
    REJECT = "reject"
    ABORT = "abort"
    REVERT = "revert"
    # From the job.
    PROPOSE = "propose"
    BEAM_LOST = "beam lost"
    BEAM_BACK = "beam back"
    PERMIT_LOST = "permit lost"
    DONE = "done"


S, E = State, Event
_ENDINGS = {E.ABORT: S.STOPPING, E.DISARM: S.STOPPING, E.REVERT: S.REVERTING, E.DONE: S.IDLE}
NEXT: dict[State, dict[Event, State]] = {
    S.DISARMED: {E.ARM: S.IDLE, E.DISARM: S.DISARMED, E.ABORT: S.DISARMED},
    S.IDLE: {E.START: S.RUNNING, E.ARM: S.IDLE, E.DISARM: S.DISARMED, E.ABORT: S.IDLE},
    S.RUNNING: _ENDINGS
    | {
        E.ARM: S.RUNNING,
        E.PAUSE: S.PAUSED,
        E.PROPOSE: S.PROPOSING,
        E.BEAM_LOST: S.NO_BEAM,
        E.PERMIT_LOST: S.NO_PERMIT,
    },
    S.PROPOSING: _ENDINGS | {E.ACCEPT: S.RUNNING, E.REJECT: S.STOPPING},
    S.PAUSED: _ENDINGS | {E.ARM: S.PAUSED, E.RESUME: S.RUNNING},
    S.NO_BEAM: _ENDINGS | {E.BEAM_BACK: S.RUNNING, E.PAUSE: S.PAUSED, E.PERMIT_LOST: S.NO_PERMIT},
    S.NO_PERMIT: _ENDINGS | {E.RESUME: S.RUNNING},
    S.REVERTING: _ENDINGS | {E.PERMIT_LOST: S.NO_PERMIT},
    S.STOPPING: {E.ABORT: S.STOPPING, E.DISARM: S.STOPPING, E.DONE: S.IDLE},
}
AT_REST = (S.DISARMED, S.IDLE)
AWAITS_A_PERSON = (S.PROPOSING, S.PAUSED, S.NO_PERMIT)
