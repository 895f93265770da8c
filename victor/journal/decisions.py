"""Requests and decisions in the shapes of LangChain's human-in-the-loop protocol."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NotRequired, TypedDict

from victor.errors import AnswerError
from victor.journal.plain import plain
from victor.journal.records import Decided, DecisionType, Question, Requested, RequestKind
from victor.text import nearest, shorten

ANSWER_FORM = '{"decisions": [{"id": "<request id>", "type": "approve"}]}'


class ActionRequest(TypedDict):
    id: str
    member: str
    kind: RequestKind
    name: str
    args: dict[str, Any]
    description: str


class Decision(TypedDict):
    type: DecisionType
    id: NotRequired[str]
    edited_action: NotRequired[dict[str, Any]]
    message: NotRequired[Any]


def action_request(request: Requested) -> ActionRequest:
    question = request.question
    return {
        "id": request.id,
        "member": request.member,
        "kind": question.kind,
        "name": question.name,
        "args": plain(question.args),
        "description": question.description,
    }


def interrupt_value(requests: Iterable[Requested], errors: list[str]) -> dict[str, Any]:
    """A `HITLRequest`, with `errors` where the last answer was refused."""
    value: dict[str, Any] = {"action_requests": [], "review_configs": []}
    for request in requests:
        question = request.question
        review = {"action_name": question.name, "allowed_decisions": list(question.allowed)}
        value["action_requests"].append(action_request(request))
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


def decisions_among(answers: Iterable[object]) -> dict[str, Mapping[str, Any]]:
    """By request id, the first decision for each in the well-formed ones among `answers`."""
    decisions: dict[str, Mapping[str, Any]] = {}
    for answer in answers:
        with suppress(AnswerError):
            for decision in decisions_in(answer):
                decisions.setdefault(decision["id"], decision)
    return decisions


def check_decision(request: Requested, decision: object) -> Decided:
    """The record of a decision, or an `AnswerError` that says why it does not fit its request."""
    question = request.question
    try:
        if not isinstance(decision, Mapping):
            raise ValueError(f'{shorten(repr(decision), 200)} is not like {{"type": "approve"}}.')
        if decision.get("id", request.id) != request.id:
            raise ValueError(f"the decision names request {decision['id']!r}.")
        kind = decision.get("type")
        if kind not in question.allowed:
            raise ValueError(f"{kind!r} is not a choice. {nearest(str(kind), question.allowed)}")
        if kind == "respond" and decision.get("message") is None:
            raise ValueError('"respond" needs a "message".')
        if kind != "edit" and decision.keys() & {"edited_action", "args"}:
            raise ValueError('only an "edit" can change the arguments.')
        args = _edited(question, decision.get("edited_action")) if kind == "edit" else None
        message = plain(decision.get("message"))
    except ValueError as error:
        raise AnswerError(f"Request {request.id} ({question.name}) still waits: {error}") from None
    return Decided(step=request.id, type=kind, args=args, message=message)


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
