"""How an assignment becomes a graph's input, and its output an answer."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from victor.errors import ConfigurationError
from victor.journal.content import answer_of
from victor.journal.plain import as_data
from victor.members.graph.changes import kept_keys
from victor.members.graph.steering import is_steering
from victor.members.replies import problem_in, record_of
from victor.members.structured import as_one_text
from victor.providers.endings import ending_of
from victor.runtime.assignment import Assignment

_MOSTLY = 0.8


class InputMapper:
    """The keys that a graph reads. It has none if it takes one value, as an entrypoint does."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        self._keys: list[str] = []
        if isinstance(graph, CompiledStateGraph):
            keys = graph.builder.schemas[graph.builder.input_schema]
            self._keys = [key for key in keys if key != "__root__"]
        self.takes_messages = "messages" in self._keys
        is_all_task = len(self._keys) == 1
        self.reads = frozenset(() if is_all_task else self._keys).intersection(kept_keys(graph))
        """The keys for which it is given the outer state's values."""

    def shared(self, outer: Any) -> dict[str, Any]:
        """The values of the `outer` graph's state under the keys that this graph reads too."""
        values = outer if isinstance(outer, Mapping) else getattr(outer, "__dict__", {})
        return {key: values[key] for key in self.reads if key in values}

    def opening(
        self,
        assignment: Assignment,
        remembered: Sequence[BaseMessage],
        prompt: HumanMessage,
        outer: Any,
    ) -> Any:
        if not self._keys:
            return task_in(assignment)
        task = as_data(assignment.task)
        shared = {key: value for key, value in self.shared(outer).items() if value is not None}
        if (
            isinstance(task, dict)
            and task
            and task.keys() <= {*self._keys}
            and not assignment.given
        ):
            return shared | task
        state: dict[str, Any] = {}
        if self.takes_messages:
            state["messages"] = [*remembered, prompt]
        if "task" in self._keys:
            state["task"] = task_in(assignment)
        if not state and len(self._keys) > 1:
            raise ConfigurationError(
                f"The graph reads {self._keys}, so its task has nowhere to go. Give it a `task` "
                "or `messages` key, or an input schema of one key."
            )
        return shared | (state or {self._keys[0]: task_in(assignment)})

    def remark(self, problem: str, faulty: Sequence[str] = ()) -> dict[str, Any] | None:
        """The input that tells the graph what is wrong with its answer, if it can be told.

        The `faulty` message, an id and a text, is replaced, since a provider may refuse it.
        """
        mended = [AIMessage(faulty[1].strip() or "(empty)", id=faulty[0])] if faulty else []
        return {"messages": [*mended, HumanMessage(problem)]} if self.takes_messages else None


def task_in(assignment: Assignment) -> Any:
    """A typed task is passed as it is, unless others' work comes with it."""
    is_text = isinstance(assignment.task, str) or assignment.given
    return as_one_text(assignment, briefed=False) if is_text else assignment.task


class NoAnswer(ValueError):
    """Worded for the model that wrote `message`."""

    def __init__(self, problem: str, message: AIMessage) -> None:
        super().__init__(problem)
        self.faulty = [message.id, str(message.text)] if message.id else []


def answer_in(output: Any, last_reply: AIMessage | None = None) -> Any:
    """As plain data. Raises `NoAnswer` if a message is no answer.

    A parser or a node may pass on the text of the model's `last_reply` without its ending. Such
    text is judged as that reply would be, and so is whatever is made of an incomplete one.
    """
    answer = _answer_in(output)
    if last_reply is None:
        return answer
    is_copy = isinstance(answer, str) and answer.strip() == last_reply.text.strip()
    if is_copy or (ending_of(last_reply) != "done" and _is_made_of(answer, last_reply)):
        judged = _answer_in(last_reply.model_copy(update={"id": None}))
        return answer if judged == last_reply.text else judged
    return answer


def _is_made_of(answer: Any, reply: AIMessage) -> bool:
    """Whether either holds most of the other's words. A reply of one was capped on purpose."""
    said = _words([reply.text, *(call["args"] for call in reply.tool_calls)])
    used = _words([answer])
    return len(said) > 1 and len(said & used) > _MOSTLY * min(len(said), len(used))


def _words(values: list[Any]) -> set[str]:
    return {*re.findall(r"\w+", " ".join(map(str, values)).casefold())}


def _answer_in(output: Any) -> Any:
    if isinstance(output, Mapping):
        for key in ("structured_response", "result"):
            if output.get(key) is not None:
                return as_data(output[key])
        own = (m for m in reversed(output.get("messages", [])) if not is_steering(m))
        messages = convert_to_messages([*itertools.islice(own, 1)])
        if messages and messages[0].type != "human":
            output = messages[0]
    if isinstance(output, AIMessage) and (problem := problem_in(record_of(output))):
        raise NoAnswer(problem, output)
    return as_data(answer_of(output.content) if isinstance(output, BaseMessage) else output)
