"""The panel's one connection to the daemon. It reconnects by itself, and never blocks the window."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from PyQt5.QtCore import QObject, pyqtSignal

from ued_autotune.client.daemon_link import DaemonLink, decoded
from ued_autotune.core.errors import MachineError, UedError
from ued_autotune.core.loopback import daemon_address, prepare_client
from ued_autotune.core.site import Site
from ued_autotune.machine.channels import start_libca

TEXTS, ARRAYS = ("SITE", "STATUS", "JOB", "SCENE", "LIBRARY"), ("FRAME", "RECENT")
_STALE_AFTER_S, _GIVE_UP_AFTER_S, _SEARCH_S = 1.3, 4.0, 1.0


class Link(QObject):
    """Monitors only keep the newest value of each VIEW PV. The window collects them with `news`."""

    refused = pyqtSignal(str)
    _answered = pyqtSignal(object, object)

    def __init__(self, site: Site, read_only: bool = False) -> None:
        super().__init__()
        self._site, self.read_only = site, read_only
        self.absence = self.usual_absence = (
            f"No daemon answers at {daemon_address(site)}. Start it with `ued-autotune daemon`;"
            " this panel will connect by itself."
        )
        self._daemon: DaemonLink | None = None
        self._unseen: dict[str, Any] = {}
        self._heard_s, self._has_access, self._closing = -float("inf"), False, threading.Event()
        self._answered.connect(lambda then, result: then(result))
        prepare_client(site)
        start_libca()
        self._thread = threading.Thread(target=self._stay_connected, daemon=True)
        self._thread.start()

    @property
    def is_connected(self) -> bool:
        return self._daemon is not None and time.monotonic() - self._heard_s < _STALE_AFTER_S

    @property
    def is_watching_only(self) -> bool:
        return self.read_only or (self.is_connected and not self._has_access)

    def _stay_connected(self) -> None:
        names = tuple(f"VIEW:{name}" for name in (*TEXTS, *ARRAYS))
        while not self._closing.is_set():
            try:
                with (
                    closing(DaemonLink(self._site, _SEARCH_S, names)) as daemon,
                    ExitStack() as monitors,
                ):
                    for name in names:
                        monitors.enter_context(
                            daemon.channels.monitor(
                                daemon.prefix + name, partial(self._keep, name[5:])
                            )
                        )
                    self._has_access, self._daemon, began_s = (
                        daemon.may_command,
                        daemon,
                        time.monotonic(),
                    )
                    while not self._closing.wait(0.1) and not daemon.channels.missing(
                        [daemon.prefix + names[0]]
                    ):
                        if time.monotonic() - max(self._heard_s, began_s) > _GIVE_UP_AFTER_S:
                            break
                    self._daemon = None
            except MachineError:
                self._daemon = None

    def _keep(self, name: str, value: Any, **_: Any) -> None:
        self._unseen[name] = value
        if name == "STATUS":
            self._heard_s = time.monotonic()

    def news(self) -> dict[str, Any]:
        found = {name: self._unseen.pop(name) for name in (*TEXTS, *ARRAYS) if name in self._unseen}
        return {name: decoded(value) if name in TEXTS else value for name, value in found.items()}

    def ask(
        self, request: str, then: Callable[[Any], None] | None = None, /, **arguments: Any
    ) -> None:
        """`then` gets the answer, on the window's thread. A refusal goes to `refused` instead."""

        def wait_for_answer() -> None:
            try:
                if (daemon := self._daemon) is None:
                    raise MachineError(f"{request} was not sent: the daemon is not connected")
                answer = daemon.ask(request, **arguments)
                if then and not self._closing.is_set():
                    self._answered.emit(then, answer)
            except UedError as error:
                if not self._closing.is_set():
                    self.refused.emit(str(error))

        if self.read_only and request not in ("run", "export"):
            self.refused.emit("this panel is read-only")
        else:
            threading.Thread(target=wait_for_answer, daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
