"""Read what a paused graph waits for, and build the answers."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

from langgraph.types import Command, Interrupt

from victor.errors import AnswerError
from victor.journal.decisions import ActionRequest, Decision


class Signed(TypedDict, total=False):
    """Who decides, as the application vouches, and a comment for the record."""

    by: str
    comment: str


def requests(paused: Any) -> list[ActionRequest]:
    """The requests of every team that waits, from a graph's output, stream or `get_state`."""
    return [request for pause in _interrupts(paused) for request in pause.value["action_requests"]]


def answer(paused: Any, *decisions: Decision) -> Command[Any]:
    """The input that resumes `paused` with these decisions. Other requests go on waiting."""
    owners = {r["id"]: i.id for i in _interrupts(paused) for r in i.value["action_requests"]}
    if not decisions:
        raise AnswerError("An answer needs at least one decision.")
    resume: dict[str, dict[str, list[Decision]]] = {}
    for decision in decisions:
        if (id := decision.get("id")) not in owners:
            raise AnswerError(f"No request {id!r} waits here. These do: {[*owners]}.")
        resume.setdefault(owners[id], {"decisions": []})["decisions"].append(decision)
    return Command(resume=resume)


def approve(request: Mapping[str, Any], **signed: Unpack[Signed]) -> Decision:
    """Run the call as shown. For an unknown outcome, run it again."""
    return _decision(request, "approve", **signed)


def edit(request: Mapping[str, Any], /, **changes: Any) -> Decision:
    """Run the call with some of its arguments changed. Sign it with `| {"by": name}`."""
    action = {"name": request["name"], "args": {**request["args"], **changes}}
    return _decision(request, "edit", edited_action=action)


def reject(request: Mapping[str, Any], reason: str = "", **signed: Unpack[Signed]) -> Decision:
    """Go on without the call. The member is told the reason."""
    return _decision(request, "reject", message=reason, **signed)


def respond(request: Mapping[str, Any], result: Any, **signed: Unpack[Signed]) -> Decision:
    """Give the call's result, or a question's answer, in place of running anything."""
    return _decision(request, "respond", message=result, **signed)


def _decision(request: Mapping[str, Any], type: str, **more: Any) -> Decision:
    return cast(Decision, {"id": request["id"], "type": type, **more})


def _interrupts(paused: Any) -> list[Interrupt]:
    found: Sequence[Interrupt]
    match paused:
        case {"__interrupt__": found} | {"type": "values", "interrupts": found}:
            pass
        case {"type": "updates", "data": update}:
            return _interrupts(update)
        case _:
            found = () if isinstance(paused, Mapping) else paused.interrupts
    return [i for i in found if isinstance(i.value, Mapping) and "action_requests" in i.value]
