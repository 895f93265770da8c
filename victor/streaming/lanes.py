"""The one fold from a run's events to what a front end shows."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from victor.streaming import wording
from victor.streaming.actions import RenderAction
from victor.streaming.entries import Message, Note, Request, Task
from victor.streaming.lane import Lane

LONGEST_GAP = 30.0
"""The seconds that a timeline gives to a stretch in which no process had the run."""

_ASKED = [field.name for field in fields(Request) if field.name not in ("reason", "answer")]
_PLANNED = {field.name for field in fields(Task)}


class RunState:
    """What a front end shows of one run, built up from its events.

    It reads no clock and no store. Its text is raw: pass it through `visible` to show it.

    Args:
        actions: The events so far, such as the run's history. Give later ones to `apply`.
        whole: Keep the whole run in `root.log`. Otherwise its memory is bounded.

    Attributes:
        status: "starting", "queued", "running", or how the last process left the run.
        result: The final answer, or why there is none.
        lanes: By path, each member's state and latest entries. The team's own is under "".
        requests: Those that wait, by id, oldest first.
    """

    def __init__(self, actions: Iterable[RenderAction] = (), *, whole: bool = False) -> None:
        self._is_whole = whole
        self.version = 0
        """Grows with every change."""
        self._reset()
        for action in actions:
            self.apply(action)

    def _reset(self) -> None:
        self.run = self.team = self.task = ""
        self.status = "starting"
        """Then `queued`, `running`, how the last process left the run, or what `stop` was told."""
        self.result = ""
        """The final answer, or why there is none."""
        self.limits: Mapping[str, float] = {}
        self.root = Lane("")
        """The team itself: its formation, progress, notes, members and whole usage."""
        self.root.log = [] if self._is_whole else None
        self.lanes = {"": self.root}
        self.requests: dict[str, Request] = {}
        """Those that wait, by id, oldest first."""
        self.grants: set[tuple[str, str]] = set()
        """Pairs of member and tool that are approved without asking."""
        self.messages: dict[str, Message] = {}
        self.edited: dict[str, None] = {}
        """The files that calls have edited or written, in order."""
        self.plan: dict[str, Task] = {}
        """By id, in the order in which they were first named."""
        self.at = 0.0
        """The time of the latest event."""
        self.seq = 0
        """The number of the latest recorded event."""
        self._origin = self._gaps = 0.0

    def apply(self, action: RenderAction) -> Lane | None:
        """Take in the run's next event.

        Args:
            action: The event. One that was seen before is ignored.

        Returns:
            The lane that it concerns, or None if it was ignored.
        """
        if action.kind == "team_start":
            self._reset()
        elif action.kind == "queued":
            self.result = action.text
            self.stop("queued")
            return self.root
        elif 0 < action.seq <= self.seq:
            return None
        elif action.kind.startswith("message_") and not action.seq:
            # It is still in the inbox, so its time is no part of the run's.
            self._hear(action, self.root)
            return self.root
        self.seq = action.seq or self.seq
        self.version += 1
        lane = self.lane(action.member)
        if action.kind in ("team_start", "team_resume"):
            self._enter(action)
        elif not self.run:
            # A run that is queued, or was stopped in the queue, has taken no time.
            self._origin = action.at
        self.at = max(self.at, action.at)
        self._dispatch(action, lane)
        if action.kind in ("token", "thinking"):
            lane.version += 1
        else:
            self._settle([lane])
        return lane

    @property
    def has_ended(self) -> bool:
        """Whether it can be followed up. One that did not complete can also be resumed."""
        return self.status not in ("starting", "queued", "running", "waiting", "paused", "crashed")

    @property
    def unread(self) -> list[Message]:
        return [message for message in self.messages.values() if message.state != "delivered"]

    @property
    def is_waiting(self) -> bool:
        """Whether any member waits for a person, a time or an event."""
        return bool(self.requests) or any(lane.waits for lane in self.lanes.values())

    def stop(self, status: str) -> None:
        """Note an ending, such as a crash, which no event tells."""
        self.status = status
        self.version += 1
        self._settle(self.lanes.values())

    def close(self, id: str, answer: str) -> None:
        """Note an answer, which may reach the run's inbox long before an event tells of it."""
        if request := self.requests.pop(id, None):
            request.answer = answer
            self.version += 1
            asker = self.lanes[request.member]
            asker.asking -= 1
            self._settle([asker], timed=False)

    def lane(self, path: str) -> Lane:
        """The lane at `path`. A member that the team's shape did not name gets one on sight."""
        if path not in self.lanes:
            parent = self.lane(path.rpartition("/")[0])
            self.lanes[path] = Lane(path, parent)
            parent.children.append(self.lanes[path])
        return self.lanes[path]

    def clock(self, now: float) -> float:
        """`now` on the timeline, which starts at 0 and cuts long gaps short."""
        if self.status != "running":
            now = min(now, self.at + LONGEST_GAP) if self.requests else self.at
        return now - self._origin

    def seconds(self, now: float) -> float:
        """How long processes have had the run."""
        return (now if self.status == "running" else self.at) - self._origin - self._gaps

    def _dispatch(self, action: RenderAction, lane: Lane) -> None:
        data = action.data
        match action.kind:
            case "team_start":
                self.task = action.text
                self._lay_out("", data["shape"])
            case "team_resume":
                pass
            case "team_end":
                if data["final"] or data["status"] == "waiting":
                    for id in self.requests.keys() - set(data["waiting"]):
                        self.close(id, "withdrawn")
                    kept = set(data.get("waits", ()))
                    for each in self.lanes.values():
                        each.waits = {id: w for id, w in each.waits.items() if id in kept}
                self.result = action.text
                self.stop(data["status"])
            case "member_awaiting_approval" if data["id"] not in self.requests:
                asked = {key: data[key] for key in _ASKED if key in data}
                self.requests[data["id"]] = request = Request(**asked)
                asker = self.lane(request.member)
                request.reason = lane.said(action.key)
                asker.add(request)
                asker.asking += 1
                self._settle([asker])
            case "member_awaiting_approval":
                pass
            case "request_closed":
                self.close(data["id"], data["type"])
            case _:
                self._note(action, lane)

    def _note(self, action: RenderAction, lane: Lane) -> None:
        data = action.data
        match action.kind:
            case "grant":
                change = self.grants.add if data["on"] else self.grants.discard
                change((data["member"], data["name"]))
            case "message_sent" | "message_delivered" | "message_undelivered":
                self._hear(action, lane)
            case "member_stop" | "member_retry":
                self._settle([member := self.lane(data["member"])])
                member.add(Note(action.kind, action.text))
            case "register" if data.get("kind") == "task":
                self.plan[data["id"]] = Task(**{key: data[key] for key in _PLANNED & data.keys()})
            case "tool_end" if data["status"] == "ok":
                self.edited.update((path, None) for path, _, _ in wording.edits(data["args"]))
                lane.apply(action)
            case _:
                lane.apply(action)

    def _hear(self, action: RenderAction, lane: Lane) -> None:
        """One event may come twice, from the inbox and from the journal."""
        new = Message(action.data["id"], action.text, action.data["to"], seq=action.seq)
        message = self.messages.setdefault(new.id, new)
        self.version += 1
        if action.kind == "message_delivered":
            message.state = "delivered"
            lane.read(message, action.key)
        elif action.kind == "message_undelivered" and message.state == "sent":
            message.state = "undelivered"

    def _enter(self, action: RenderAction) -> None:
        if self.status == "starting":
            self._origin = action.at
        else:
            self.stop("crashed")
            gap = max(action.at - self.at, 0.0)
            self._origin += max(gap - LONGEST_GAP, 0.0)
            self._gaps += min(gap, LONGEST_GAP)
        self.run, self.team, self.limits = action.run, action.team, action.data["limits"]
        self.status, self.result, self.at = "running", "", action.at
        self._settle(self.lanes.values())

    def _lay_out(self, path: str, shape: Mapping[str, Any]) -> None:
        self.lane(path).kind = shape["kind"]
        if shape["kind"] == "portfolio":
            return  # Its members work in teams that are made during the run.
        for member in shape.get("members", ()):
            self._lay_out(f"{path}/{member['id']}".lstrip("/"), member)

    def _settle(self, lanes: Iterable[Lane], *, timed: bool = True) -> None:
        for lane in lanes:
            lane.settle(self.at - self._origin if timed else None, running=self.status == "running")
            if lane.parent and lane.parent is not self.root:
                self._settle([lane.parent], timed=timed)
