"""Errors whose message is meant for the user."""

import difflib
from collections.abc import Iterable


class UedError(Exception):
    """Something that the user can act on. The message names the cause."""


class InputError(UedError):
    """A file, option or goal that cannot be used."""


class MachineError(UedError):
    """The machine did not answer, or did not do what was asked."""


class RefusedError(MachineError):
    """The guard refused a move before writing any of it."""


class HandsOffError(MachineError):
    """Nothing more may be written, not even a restore: a lost permit, or another writer."""


class AbortedError(HandsOffError):
    """A person has said: stop writing, and stay."""


class RevertedError(UedError):
    """A person has said: go back to the starting setting."""


class NoFrameError(MachineError):
    """The camera has sent nothing new."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest known name or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(known) or 'none'}"
    return f"unknown {kind} {name!r}; {hint}"


def check_version(source: object, kind: str, found: object, known: int) -> None:
    """Refuse a stored file whose format this release does not know."""
    if found not in range(1, known + 1):
        raise InputError(
            f"{source}: {kind} format version {found} is not one that this release reads"
            f" (up to {known}); upgrade ued-autotune"
        )
