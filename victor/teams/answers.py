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
    """List the requests of every team that waits for a person.

    Args:
        paused: A graph's output, the last part of its `values` or `updates` stream, or what its
            `get_state` returns.

    Returns:
        The open requests. The list is empty if no team waits.
    """
    return [request for pause in _interrupts(paused) for request in pause.value["action_requests"]]


def answer(paused: Any, *decisions: Decision) -> Command[Any]:
    """Build the input that resumes a paused graph. Requests without a decision go on waiting.

    Args:
        paused: What was given to `requests`.
        *decisions: From `approve`, `edit`, `reject` or `respond`.

    Returns:
        A `Command` to invoke the graph with, on the same thread.

    Raises:
        AnswerError: There is no decision, or one is for a request that does not wait in `paused`.
    """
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
    """Decide to run the call as shown. For an unknown outcome, that runs it again.

    Args:
        request: One of `requests(paused)`.
        **signed: `by`, the name of who decides, and a `comment` for the record.
    """
    return _decision(request, "approve", **signed)


def edit(request: Mapping[str, Any], /, **changes: Any) -> Decision:
    """Decide to run the call with other arguments. Sign the decision with `| {"by": name}`.

    Args:
        request: One of `requests(paused)`.
        **changes: The arguments that differ. The others stay as shown.
    """
    action = {"name": request["name"], "args": {**request["args"], **changes}}
    return _decision(request, "edit", edited_action=action)


def reject(request: Mapping[str, Any], reason: str = "", **signed: Unpack[Signed]) -> Decision:
    """Decide to go on without the call.

    Args:
        request: One of `requests(paused)`.
        reason: What the member is told.
        **signed: `by`, the name of who decides, and a `comment` for the record.
    """
    return _decision(request, "reject", message=reason, **signed)


def respond(request: Mapping[str, Any], result: Any, **signed: Unpack[Signed]) -> Decision:
    """Decide to answer a question, or to supply a call's result without running it.

    Args:
        request: One of `requests(paused)`.
        result: What the member gets, as plain data.
        **signed: `by`, the name of who decides, and a `comment` for the record.
    """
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
