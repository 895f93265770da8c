"""The parts of a model member's transcript."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from victor.calls.results import is_media
from victor.journal.content import attachments_of, text_of
from victor.journal.plain import as_text
from victor.journal.records import Replied
from victor.members.replies import message_of
from victor.runtime.excerpts import CUT_MARK
from victor.text import text_ref

_ATTACHMENT = 5000
_OVERHEAD = 40
_SHORTEST_CLEARED = 300


class Told(NamedTuple):
    """A call's result as the model reads it."""

    content: Any
    is_ok: bool
    is_from_person: bool = False


@dataclass
class Entry:
    """Messages that stay or go together. They are built only if they are ever sent.

    The entries of earlier turns are shared between runs, so nothing may change their messages.
    Sizes are in characters.
    """

    size: int
    build: Callable[[], list[BaseMessage]]
    id: str = ""
    """Its origin, by which a compaction names it."""
    is_prompt: bool = False
    is_task: bool = False
    """It puts the present task, which no compaction takes away."""
    is_message: bool = False
    """A person sent it to the member at work."""
    is_summary: bool = False
    """It has the id of the last entry that it stands for."""
    cut_texts: Sequence[str] = ()
    """Those of its texts that tell the model how to read on."""
    said: Sequence[str] = ()
    """What a person says in it."""
    results: Mapping[int, str] = field(default_factory=dict)
    """By their place among its messages, the results that a stub may stand for."""
    request_tokens: int = 0
    """For a reply, the size that the provider reported for the request that it answered."""
    whole: "Entry | None" = field(default=None, repr=False, compare=False)
    """The entry of which this is the `cleared` form."""

    @cached_property
    def messages(self) -> list[BaseMessage]:
        return self.build()

    @cached_property
    def refs(self) -> dict[str, str]:
        """Its `results`, by the refs that their stubs give out."""
        return {text_ref(text): text for text in self.results.values()}

    @cached_property
    def cleared(self) -> "Entry":
        """With stubs in place of its `results`."""
        stubs = {place: _stub(text) for place, text in self.results.items()}
        saved = sum(map(len, self.results.values())) - sum(map(len, stubs.values()))

        def build() -> list[BaseMessage]:
            return [
                message.model_copy(update={"content": stubs[place]}) if place in stubs else message
                for place, message in enumerate(self.build())
            ]

        size = self.size - saved
        return replace(self, size=size, build=build, results={}, whole=self) if stubs else self

    def release(self) -> None:
        """Free what was built to send it, which takes several times the memory of its texts."""
        vars(self).pop("messages", None)
        if self.whole:
            vars(self.whole).pop("cleared", None)

    @classmethod
    def of_prompt(cls, content: str | list[Any], id: str = "", **fields: Any) -> "Entry":
        fields |= {"is_prompt": True, "cut_texts": _cut([content])}
        return cls(_size(content), lambda: [HumanMessage(content)], id, **fields)

    @classmethod
    def of_remark(cls, text: str, id: str = "", **fields: Any) -> "Entry":
        return cls(_size(text), lambda: [HumanMessage(text)], id, **fields)

    @classmethod
    def of_reply(cls, reply: Replied, results: Sequence[Told], reader: str, id: str) -> "Entry":
        pairs = [*zip(reply.calls, results, strict=True)]
        contents = [told.content for told in results]
        size = len(as_text(reply.content)) + len(as_text(reply.calls)) + _OVERHEAD
        said = [f"On {c.name}: {text_of(t.content)}" for c, t in pairs if t.is_from_person]
        return cls(
            size + sum(map(_size, contents)),
            partial(_reply_messages, reply, results, reader),
            id,
            cut_texts=_cut(contents),
            said=said,
            results=_clearable(None if t.is_from_person else t.content for t in results),
            request_tokens=reply.tokens[0],
        )

    def with_messages(self, messages: list[BaseMessage], id: str) -> "Entry":
        """This entry as middleware has left it."""
        calls = [as_text(m.tool_calls) for m in messages if isinstance(m, AIMessage)]
        size = sum(_size(message.content) for message in messages) + sum(map(len, calls))
        results = {} if self.said else _clearable(message.content for message in messages[1:])
        # A hook may have redacted what a person said.
        words = [text_of(m.content) for m in messages if self.said and m.type != "ai"]
        return replace(self, size=size, build=lambda: messages, id=id, results=results, said=words)

    def without_calls(self) -> "Entry":
        """With its calls told as text. A provider may refuse calls in a request without tools."""

        def build() -> list[BaseMessage]:
            has_calls = self.messages[-1].type == "tool"
            return retold(unsigned(self.messages)) if has_calls else self.messages

        return replace(self, build=build, results={})


@dataclass
class Change(Entry):
    """What middleware did to the messages before it. Only a member with middleware is given one."""

    value: Any = None
    is_basis: bool = False
    """It begins an assignment, and names the history to which that one's changes were made."""

    @classmethod
    def of(cls, value: Any, *, is_basis: bool = False) -> "Change":
        return cls(0, list, value=value, is_basis=is_basis)


def entries_of(messages: Iterable[BaseMessage]) -> Iterator[Entry]:
    """Others' messages come as text, since their calls and signed blocks are not our own."""
    for message in messages:
        text = text_of(message.content)
        if message.type == "human":
            content = message.content if _says(message) else "(empty)"
            yield Entry.of_prompt(content, said=[words_in(message)])
        elif message.type == "ai":
            if text.strip():
                yield Entry(_size(text), partial(_plain_reply, text))
        elif message.type != "system":
            yield Entry.of_prompt(f"[{message.name or message.type}] {text}")


def words_in(message: BaseMessage) -> str:
    """The text of a message, and word of any attachments."""
    count = len(attachments_of(message.content))
    return text_of(message.content) + (f"[Attachments not shown here: {count}]" if count else "")


def unsigned(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """With only the text and the calls of each reply."""
    return [
        AIMessage(str(m.text) if m.text.strip() else "", tool_calls=m.tool_calls)
        if isinstance(m, AIMessage)
        else m
        for m in messages
    ]


def retold(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """With the calls that come before a tool loop's first thinking block told as text.

    They are another model's, or the turn that held their thinking has been summarised.
    """
    told: list[BaseMessage] = []
    calls: dict[str | None, str] = {}
    has_thought = False
    for message in messages:
        if isinstance(message, AIMessage):
            has_thought = has_thought or not isinstance(message.content, str)
            calls = {c["id"]: f"{c['name']}({as_text(c['args'])})" for c in message.tool_calls}
            if has_thought or _says(message):
                told.append(message if has_thought else AIMessage(message.content))
        elif isinstance(message, ToolMessage) and not has_thought:
            note = f"[Your call {calls[message.tool_call_id]} ended in {message.status}.]"
            told += [HumanMessage(note), *[HumanMessage(message.content)] * _says(message)]
        else:
            has_thought = has_thought and message.type == "tool"
            told.append(message)
    return told


def _reply_messages(reply: Replied, results: Sequence[Told], reader: str) -> list[BaseMessage]:
    answers = [
        ToolMessage(
            told.content,
            tool_call_id=call.id,
            name=call.name,
            status="success" if told.is_ok else "error",
        )
        for call, told in zip(reply.calls, results, strict=True)
    ]
    return [message_of(reply, reader), *answers]


def _plain_reply(text: str) -> list[BaseMessage]:
    return [AIMessage(text)]


def _clearable(results: Iterable[Any]) -> dict[int, str]:
    """A result with an attachment stays, since `read_more` could not give it back."""
    texts = {place: each for place, each in enumerate(results, 1) if isinstance(each, str)}
    return {place: text for place, text in texts.items() if len(text) >= _SHORTEST_CLEARED}


def _stub(text: str) -> str:
    return f"[Cleared to save room. To see it again, call {CUT_MARK}'{text_ref(text)}').]"


def _cut(contents: Iterable[str | list[Any]]) -> list[str]:
    return [text for text in map(text_of, contents) if CUT_MARK in text]


def _says(message: BaseMessage) -> bool:
    return is_media(message.content) or bool(text_of(message.content).strip())


def _size(content: str | list[Any]) -> int:
    return len(text_of(content)) + len(attachments_of(content)) * _ATTACHMENT + _OVERHEAD
