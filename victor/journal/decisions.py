"""Requests and decisions in the shapes of LangChain's human-in-the-loop protocol."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NotRequired, TypedDict

from msgspec import to_builtins

from victor.errors import AnswerError
from victor.journal.plain import plain
from victor.journal.records import (
    Decided,
    DecisionType,
    Question,
    Requested,
    RequestKind,
    Signature,
)
from victor.journal.rules import is_name
from victor.journal.waits import Wait
from victor.text import nearest, shorten, without_api_keys

ANSWER_FORM = '{"decisions": [{"id": "<request id>", "type": "approve"}]}'


class ActionRequest(TypedDict):
    """Something that waits for a person, as a plain dict.

    Attributes:
        id: What a decision names.
        member: The path of the member that waits.
        kind: "approval", or "outcome_unknown" for a call that may or may not have taken effect.
        name: The tool, step or question.
        args: The call's arguments.
        description: More for the person to read, such as a diff.
        rule: The arguments of its `Ask`, if that has any.
        deadline: The Unix time at which it expires, if it does.
        escalates: The id of the expired request whose place it takes, if any.
        approved_by: Who has approved so far, where several must.
    """

    id: str
    member: str
    kind: RequestKind
    name: str
    args: dict[str, Any]
    description: str
    rule: NotRequired[dict[str, Any]]
    deadline: NotRequired[float]
    escalates: NotRequired[str]
    approved_by: NotRequired[list[str]]


class Decision(TypedDict):
    """The answer to a request, as a plain dict. `approve` and its siblings build one.

    Attributes:
        type: "approve", "edit", "reject" or "respond".
        id: The request's id. An `approver` and `Runs.answer` need none.
        edited_action: For an edit, the call's `name` and all of its `args`.
        message: The reason for a rejection, or the response.
        by: Who decides. The application vouches for the name.
        comment: A remark for the record.
    """

    type: DecisionType
    id: NotRequired[str]
    edited_action: NotRequired[dict[str, Any]]
    message: NotRequired[Any]
    by: NotRequired[str]
    comment: NotRequired[str]


def action_request(request: Requested, approvals: Sequence[Signature] = ()) -> ActionRequest:
    question = request.question
    action: ActionRequest = {
        "id": request.id,
        "member": request.member,
        "kind": question.kind,
        "name": question.name,
        "args": plain(question.args),
        "description": question.description,
    }
    if rule := plain(to_builtins(question.rule)):
        action["rule"] = rule
    if request.deadline is not None:
        action["deadline"] = request.deadline
    if request.escalates:
        action["escalates"] = request.escalates
    if approvals:
        action["approved_by"] = [signature.by for signature in approvals]
    return action


def interrupt_value(
    requests: Iterable[tuple[Requested, Sequence[Signature]]], errors: list[str]
) -> dict[str, Any]:
    """A `HITLRequest`, with any `waits`, and `errors` where the last answer was refused."""
    value: dict[str, Any] = {"action_requests": [], "review_configs": []}
    for request, approvals in requests:
        if request.is_wait:
            value.setdefault("waits", []).append(plain(Wait.of(request)))
            continue
        question = request.question
        review = {"action_name": question.name, "allowed_decisions": list(question.allowed)}
        value["action_requests"].append(action_request(request, approvals))
        value["review_configs"].append(
            review | {"args_schema": question.schema} if question.schema else review
        )
    return value | {"errors": errors} if errors else value


def decisions_in(answer: object) -> list[Mapping[str, Any]]:
    """The decisions of an answer. Each must name its request, or none counts."""
    match answer:
        case {"decisions": [*decisions]} if decisions and all(
            isinstance(decision, Mapping) and isinstance(decision.get("id"), str)
            for decision in decisions
        ):
            return decisions
    raise AnswerError(
        f"The answer {shorten(repr(answer), 200)} changed nothing. "
        f"Give each decision the id of its request: {ANSWER_FORM}"
    )


def decisions_among(answers: Iterable[object]) -> list[Mapping[str, Any]]:
    """The decisions in the well-formed ones among `answers`."""
    decisions: list[Mapping[str, Any]] = []
    for answer in answers:
        with suppress(AnswerError):
            decisions += decisions_in(answer)
    return decisions


def check_decision(request: Requested, decision: object, via: str = "api") -> Decided:
    """The record of a decision, or an `AnswerError` that says why it does not fit its request."""
    question, now = request.question, time.time()
    if request.is_overdue(now):
        raise AnswerError(too_late(request, expiry_of(request)))
    try:
        if not isinstance(decision, Mapping):
            raise ValueError(f'{shorten(repr(decision), 200)} is not like {{"type": "approve"}}.')
        if decision.get("id", request.id) != request.id:
            raise ValueError(f"the decision names request {decision['id']!r}.")
        signature = _signature(question, decision, via, now)
        kind = decision.get("type")
        if kind not in question.allowed:
            raise ValueError(f"{kind!r} is not a choice. {nearest(str(kind), question.allowed)}")
        if kind == "respond" and decision.get("message") is None:
            raise ValueError('"respond" needs a "message".')
        if kind != "edit" and decision.keys() & {"edited_action", "args"}:
            raise ValueError('only an "edit" can change the arguments.')
        args = _edited(question, decision.get("edited_action")) if kind == "edit" else None
        if isinstance(message := plain(decision.get("message")), str):
            message = without_api_keys(message)
    except ValueError as error:
        raise AnswerError(f"Request {request.id} ({question.name}) still waits: {error}") from None
    return Decided(step=request.id, type=kind, args=args, message=message, signatures=(signature,))


def _signature(question: Question, decision: Mapping[str, Any], via: str, now: float) -> Signature:
    by, comment, rule = decision.get("by"), decision.get("comment"), question.rule
    if by is not None and not is_name(by):
        raise ValueError(f'"by" must be a name, not {shorten(repr(by), 60)}.')
    if not isinstance(comment, str | None):
        raise ValueError(f'"comment" must be text, not {shorten(repr(comment), 60)}.')
    if not rule.admits(by or ""):
        given = f"{by} may not answer it." if by else 'its rule needs the name, as "by".'
        raise ValueError(f"{given} These may: {', '.join(rule.by)}." if rule.by else given)
    return Signature(now, plain(via), plain(by or ""), plain(comment or ""))


def expiry_of(request: Requested) -> Decided:
    return Decided(
        step=request.id,
        type="reject",
        message="Nobody answered in time, so the request expired.",
        signatures=(Signature(request.deadline or 0.0, "expiry"),),
        expired=True,
    )


def is_repeat(first: Decided, type: object, by: object) -> bool:
    """Whether an answer says no more than the one that counted, as when it is sent twice."""
    givers = first.names if first.type == "approve" else [s.by for s in first.signatures[-1:]]
    return not first.expired and first.type == type and (by or "") in (givers or [""])


def too_late(request: Requested, first: Decided) -> str:
    """What a later answer is told of the one that counted."""
    if first.expired:
        return f"Request {request.id} expired at {moment(first.signatures[-1].at)}."
    told = f"Request {request.id} has been answered already, with {first.type!r}"
    counted = first.signatures if first.type == "approve" else first.signatures[-1:]
    whose = " and ".join(
        f"{f'by {each.by} ' if each.by else ''}at {moment(each.at)} through {each.via}"
        for each in counted
    )
    return f"{told}, {whose}." if whose else f"{told}."


def terms_of(request: Requested, approvals: Sequence[Signature] = ()) -> str:
    """What a person is told of a request's rule. It is empty for a plain "ask"."""
    rule, told = request.question.rule, []
    if request.escalates:
        told.append(f"Escalated from request {request.escalates}.")
    if rule.by:
        told.append(f"Only for {', '.join(rule.by)}.")
    if rule.approvals > 1:
        told.append(f"Needs {rule.approvals} different people.")
    if approvals:
        told.append(f"Approved so far by {', '.join(each.by for each in approvals)}.")
    if request.deadline is not None:
        verb = "Expired" if request.is_overdue(time.time()) else "Expires"
        told.append(f"{verb} at {moment(request.deadline)}.")
    return " ".join(told)


def moment(at: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec=timespec)


def _edited(question: Question, action: object) -> dict[str, Any]:
    if not isinstance(action, Mapping) or not isinstance(action.get("args"), Mapping):
        raise ValueError('"edit" needs "edited_action": {"name": ..., "args": {...}}.')
    if action.get("name", question.name) != question.name:
        raise ValueError(f"an edit cannot change the tool to {action['name']!r}.")
    args: dict[str, Any] = plain(action["args"])
    same_keys = {"properties": dict.fromkeys(question.args, True), "required": [*question.args]}
    if problem := schema_problem(question.schema or same_keys, args):
        raise ValueError(f"the edit does not fit the tool. {problem}")
    return args


def unknown_argument(schema: Mapping[str, Any], args: Mapping[str, Any]) -> str | None:
    """An argument that a tool would drop unseen, though a person may have approved it."""
    if "properties" in schema and not schema.get("additionalProperties"):
        for name in args:
            if name not in schema["properties"]:
                return f"There is no argument {name!r}. {nearest(name, schema['properties'])}"
    return None


def schema_problem(schema: Mapping[str, Any], args: Mapping[str, Any]) -> str | None:
    """Why `args` break a JSON Schema, if they do."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    if problem := unknown_argument(schema, args):
        return problem
    # The empty registry keeps a `$ref` from being fetched over the network.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    error = exceptions.best_match(validator.iter_errors(args))
    return None if error is None else f"{error.json_path}: {shorten(error.message, 500)}"
