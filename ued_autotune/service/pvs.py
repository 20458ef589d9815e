"""The daemon's PVs: what each is, and what a write to one asks for."""

import asyncio
import json
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ued_autotune.core.beam import STATUSES
from ued_autotune.core.errors import InputError, UedError
from ued_autotune.core.operation import MODES
from ued_autotune.core.site import Site
from ued_autotune.core.soft_pvs import (
    INVALID,
    Choice,
    Count,
    Floats,
    Image,
    LongText,
    Reading,
    SkipWrite,
    State,
    Text,
    TypedText,
    post,
)
from ued_autotune.service import protocol, states
from ued_autotune.service.controller import Controller
from ued_autotune.service.operators import Operators

_MOST_WAITING_REQUESTS = 32
_PRECISION = {"urad": 2, "MeV": 5, "": 5}
_ARRAY_BACKLOG = 2  # a display wants the newest, and must not make the daemon hoard the rest


def preview_binning(site: Site) -> int:
    return math.ceil(max(site.camera.shape) / protocol.LARGEST_PREVIEW_PX)


def _long_text(length: int, backlog: int = _ARRAY_BACKLOG) -> LongText:
    return LongText(
        value="", max_length=length, string_encoding="utf-8", max_subscription_backlog=backlog
    )


def readings(site: Site) -> dict[str, Any]:
    """Those under BEAM: and JITTER: start out INVALID."""
    pvs: dict[str, Any] = {}
    for name, unit in protocol.UNITS.items():
        for pv in (f"BEAM:{name}", f"BEAM:{name}_err", f"JITTER:{name}"):
            pvs[pv] = Reading(value=math.nan, units=unit, precision=_PRECISION[unit])
    pvs |= {
        f"BEAM:{k}": State(value="No", enum_strings=("No", "Yes"))
        for k in (*protocol.FLAGS, "pump_on")
    }
    pvs["BEAM:status"] = State(value=STATUSES[1], enum_strings=STATUSES)
    pvs["BEAM:frame"] = Count(value=0)
    pvs["BEAM:SHOT"] = Reading(value=np.full(len(protocol.SHOT_FIELDS), np.nan))
    for pv in pvs.values():
        pv.alarm._data["severity"] = INVALID
    pixels = math.prod(side // preview_binning(site) for side in site.camera.shape)
    return (
        pvs
        | {
            "STATE": State(
                value=states.State.DISARMED.value,
                enum_strings=[each.value for each in states.State],
            ),
            "JOB": Text(value=""),
            "OUTCOME": Text(value=""),
            "REASON": _long_text(4096, 100),
            "RETRAIN_DUE": _long_text(4096),
            "HEARTBEAT": Count(value=0),
            "FRAMES": Count(value=0),
            "SKIPPED": Count(value=0),
            "RATE": Reading(value=0.0, units="Hz", precision=1),
            "REPLY": _long_text(protocol.LONGEST_REPLY, 64),
            "VIEW:FRAME": Image(
                value=np.zeros(0, np.int16),
                max_length=pixels,
                max_subscription_backlog=_ARRAY_BACKLOG,
            ),
            "VIEW:RECENT": Floats(
                value=np.zeros(0, np.float32),
                max_length=protocol.RECENT_SHOTS * len(protocol.UNITS),
                max_subscription_backlog=_ARRAY_BACKLOG,
            ),
        }
        | {
            f"VIEW:{name}": _long_text(2**21)
            for name in ("SITE", "STATUS", "JOB", "SCENE", "LIBRARY")
        }
    )


class Commands:
    """The PVs that clients write. A refusal leaves the PV as it was, and is told in REASON."""

    def __init__(
        self, controller: Controller, operators: Operators, reply: Any, hosts: Collection[str]
    ) -> None:
        self._controller, self._operators, self._reply = controller, operators, reply
        self._waiting: set[asyncio.Task[None]] = set()
        self.pvs: dict[str, Any] = {
            "MODE": Choice(value=MODES[0], enum_strings=MODES),
            "GOAL": TypedText(value="", max_length=1024, string_encoding="utf-8"),
            "REQUEST": TypedText(
                value="", max_length=protocol.LONGEST_REQUEST, string_encoding="utf-8"
            ),
        }
        self.pvs["MODE"].on_write = lambda mode: self._ask("mode", mode=mode)
        self.pvs["GOAL"].on_write = lambda text: self._ask("goal", text=text)
        self.pvs["REQUEST"].on_write = self._on_request
        for command in protocol.COMMANDS:
            pv = self.pvs["START" if command == "tune" else command.upper()] = Choice(
                value="Done", enum_strings=("Done", "Go")
            )
            pv.on_write = self._button(command)
        for pv in self.pvs.values():
            pv.writers = hosts

    async def _ask(self, name: str, **arguments: Any) -> None:
        try:
            self._controller.request(name, arguments)
        except UedError as error:
            self._controller.outcome = (
                self._controller.outcome if self._operators.job else "refused"
            )
            self._operators.tell(f"{name} refused: {error}")
            raise SkipWrite from None

    def _button(self, command: str) -> Callable[[str], Any]:
        async def pressed(value: str) -> None:
            """A put to START or REVERT completes when that work has ended."""
            if value == "Go":
                done = self._controller.jobs_done
                await self._ask(command)
                while command in ("tune", "revert") and self._controller.jobs_done == done:
                    await asyncio.sleep(0.05)
                await asyncio.sleep(0.05)  # lets STATE and OUTCOME be posted first
            raise SkipWrite

        return pressed

    async def _on_request(self, text: str) -> None:
        try:
            request = json.loads(text)
            identity, name, arguments = (
                str(request["id"]),
                str(request["ask"]),
                dict(request["with"]),
            )
        except ValueError, KeyError, TypeError, RecursionError:
            self._operators.tell('a request must be JSON with "id", "ask" and "with"')
            raise SkipWrite from None
        task = asyncio.create_task(self._answer(identity, name, arguments))
        self._waiting.add(task)
        task.add_done_callback(self._waiting.discard)
        raise SkipWrite

    async def _answer(self, identity: str, name: str, arguments: dict[str, Any]) -> None:
        try:
            if name in (
                "abort",
                "pause",
                "mode",
                "lease_renew",
            ):  # these must never queue behind others
                result = self._controller.request(name, arguments)
            elif len(self._waiting) > _MOST_WAITING_REQUESTS:
                raise InputError(
                    f"more than the limit of {_MOST_WAITING_REQUESTS} requests are waiting"
                )
            else:
                result = await asyncio.to_thread(self._controller.request, name, arguments)
            reply = json.dumps({"id": identity, "result": result})
            if len(reply) >= protocol.LONGEST_REPLY:
                raise InputError(
                    f"the answer is longer than the limit of {protocol.LONGEST_REPLY >> 20} MiB"
                )
        except Exception as error:  # whatever it is, the client must not wait for ever
            known = error if isinstance(error, UedError) else UedError(f"{name} failed: {error!r}")
            reply = json.dumps({"id": identity} | protocol.packed(known))
        await post(self._reply, reply)
