"""The writes that reach the panel through the gateway: making them slow, and noting their times.

These hooks run in the panel's threads. They only fill in `Write`s, which the ledger is told of
once the call that led to them is over.
"""

import threading
import time
from dataclasses import dataclass, field

from app.demo.panel import Call, Reply, SimulatedPanel
from benchmarks.soak.garbage import Spoiler
from benchmarks.soak.ledger.room import NEVER

LONGEST_GATE = 8.0  # seconds; well under the time for which Roost keeps a silent call's room


@dataclass(slots=True)
class Write:
    call: Call
    arrived_at: float
    released_at: float = NEVER  # It was carried out, if at all, between these two.
    answered_at: float = NEVER
    status: int = 0
    server_id: int | None = None


@dataclass(slots=True)
class Script:
    """What is to happen to the first write of one order, and what came of each."""

    delay: float = 0
    gate: threading.Event | None = None  # It waits for this before its delay.
    loses_reply: bool = False
    writes: list[Write] = field(default_factory=list)

    @property
    def is_idle(self) -> bool:
        return all(write.answered_at < NEVER for write in self.writes)


class PanelWrites:
    def __init__(self, panel: SimulatedPanel) -> None:
        self.scripts: dict[str, Script] = {}  # by the `name` in the body
        self.spoil_reads: Spoiler | None = None
        panel.on_arrival, panel.interceptor = self._arrive, self._answer

    def _script_for(self, call: Call) -> Script | None:
        return self.scripts.get(str(call.body.get("name"))) if call.method != "GET" else None

    def _arrive(self, call: Call) -> None:
        if script := self._script_for(call):
            script.writes.append(write := Write(call, time.time()))
            if write is script.writes[0]:
                if script.gate:
                    script.gate.wait(LONGEST_GATE)
                time.sleep(script.delay)
            write.released_at = time.time()

    def _answer(self, call: Call, reply: Reply) -> Reply | None:
        if call.method == "GET":
            return spoil(call, reply) if (spoil := self.spoil_reads) else None
        if (script := self._script_for(call)) is None:
            return None
        write = next(each for each in script.writes if each.call is call)
        write.status = reply.status
        write.server_id = reply.document["attributes"]["id"] if reply.status < 300 else None
        write.answered_at = time.time()
        if script.loses_reply and write is script.writes[0]:
            return Reply(504, b"<html>Gateway Time-out</html>", {"Content-Type": "text/html"})
        return None
