"""Asking the daemon for something, and waiting for its answer."""

import json
import secrets
import threading
import time
from contextlib import ExitStack
from typing import Any

import numpy as np

from ued_autotune.core.errors import InputError, MachineError, RefusedError
from ued_autotune.core.loopback import daemon_address, prepare_client
from ued_autotune.core.site import Site
from ued_autotune.machine.channels import Channels
from ued_autotune.service.protocol import LONGEST_REQUEST, pv_prefix, unpacked

_SILENCE_S = 5.0


def decoded(value: Any) -> Any:
    """JSON from a PV of characters. One that was never filled is an empty dictionary."""
    return json.loads(np.asarray(value).astype(np.uint8).tobytes().rstrip(b"\0") or b"{}")


class DaemonLink:
    """Raises `MachineError` if no daemon answers within `timeout_s`. Threads may share it."""

    def __init__(self, site: Site, timeout_s: float = 3.0, also: tuple[str, ...] = ()) -> None:
        prepare_client(site)
        self.prefix, self._open = pv_prefix(site), ExitStack()
        names = [
            self.prefix + name
            for name in ("REQUEST", "REPLY", "HEARTBEAT", "VIEW:JOB", "VIEW:STATUS", *also)
        ]
        self.channels = Channels([], names)
        self._open.callback(self.channels.close)
        self._news, self._heard_s = threading.Condition(), time.monotonic()
        self._replies: dict[str, dict[str, Any] | None] = {}
        try:
            if self.channels.missing(names, timeout_s):
                raise MachineError(f"no daemon answers for {self.prefix} at {daemon_address(site)}")
            self._open.enter_context(self.channels.monitor(self.prefix + "REPLY", self._on_reply))
            self._open.enter_context(
                self.channels.monitor(self.prefix + "HEARTBEAT", self._on_beat)
            )
        except BaseException:
            self.close()
            raise

    def _on_beat(self, **_: Any) -> None:
        self._heard_s = time.monotonic()

    def _on_reply(self, value: Any, **_: Any) -> None:
        if self._replies:
            reply = decoded(value)
            with self._news:
                if reply.get("id") in self._replies:
                    self._replies[reply["id"]] = reply
                    self._news.notify_all()

    @property
    def may_command(self) -> bool:
        return self.channels.can_write(self.prefix + "REQUEST")

    def send(self, request: str, identity: str = "", **arguments: Any) -> None:
        """Without waiting for the answer."""
        text = json.dumps({"id": identity, "ask": request, "with": arguments})
        if len(text) >= LONGEST_REQUEST:
            raise InputError(f"a request is limited to {LONGEST_REQUEST:,} characters")
        if not self.may_command:
            raise RefusedError(
                "the daemon takes no commands from this computer; see [daemon] command_hosts"
            )
        self.channels.write(self.prefix + "REQUEST", text.encode())

    def ask(self, request: str, **arguments: Any) -> Any:
        """Waits for as long as the daemon's heart beats, and raises what the daemon raised."""
        identity = secrets.token_hex(6)
        self._replies[identity] = None
        try:
            self.send(request, identity, **arguments)
            while True:
                with self._news:
                    if reply := self._news.wait_for(lambda: self._replies[identity], 0.1):
                        return unpacked(reply)
                is_silent = time.monotonic() - self._heard_s > _SILENCE_S
                if is_silent or self.channels.missing([self.prefix + "REPLY"]):
                    raise MachineError(f"the daemon ({self.prefix}) has stopped answering")
        finally:
            del self._replies[identity]

    def status(self) -> dict[str, Any]:
        """Its state, mode, job, reason, knobs and mean beam, among the rest."""
        job, status = (
            self.channels.array(f"{self.prefix}VIEW:{name}") for name in ("JOB", "STATUS")
        )
        return dict(decoded(job["value"]) | decoded(status["value"]))

    def close(self) -> None:
        self._open.close()
