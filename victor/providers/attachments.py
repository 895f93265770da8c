"""Fits images and files to what a provider takes, so that none can hold up a run for good.

An attachment is on record, so a request that it spoils would fail again at every resume.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.content import attachments_of
from victor.providers.base import Block, Provider
from victor.providers.errors import Fault, classify

_MEDIA = ("image", "file", "audio", "video")
_REFUSED = "the provider refused a request that held it"
_MOVED = "[The attachments of this result follow in the next message.]"
_NOT_ABOUT_CONTENT = {401, 403, 404, *range(500, 600)}


class Attachments:
    """Serves one assignment. Where an attachment is left out, a note tells the model why."""

    def __init__(self, provider: Provider, refused: Sequence[Block] = ()) -> None:
        self._provider = provider
        self._sent: list[list[Block]] = []
        """The attachments of the last request, by message."""
        self.refused = [*refused]
        self._has_tried_newest = False

    def fit(self, messages: Iterable[BaseMessage]) -> list[BaseMessage]:
        """The messages as the provider takes them. The given ones are not changed."""
        fitted: list[BaseMessage] = []
        moved: list[Any] = []
        self._sent = []
        for message in messages:
            if moved and message.type != "tool":
                fitted.append(HumanMessage(moved))
                moved = []
            if message.type in ("human", "tool") and attachments_of(message.content):
                content = self._content(message.content)
                media = attachments_of(content)
                if media and message.type == "tool" and not self._provider.takes_media_in_results:
                    moved += [_text(f"[Attached to the result of {message.name}:]"), *media]
                    content = [*(block for block in content if block not in media), _text(_MOVED)]
                message = message.model_copy(update={"content": content})
            fitted.append(message)
        return [*fitted, HumanMessage(moved)] if moved else fitted

    def leave_out_after(self, error: BaseException) -> bool:
        """Whether the last request is worth sending again with fewer attachments.

        No provider says reliably which one it refused, so first the newest go, and then all.
        """
        fault = classify(error)
        if not self._sent or not (_may_be_about_content(fault) or fault.kind == "overflow"):
            return False
        suspects = self._sent if self._has_tried_newest else self._sent[-1:]
        self.refused += [block for blocks in suspects for block in blocks]
        self._has_tried_newest = True
        return True

    def note_accepted(self) -> None:
        """The last request was answered, so the next refusal is again the newest one's fault."""
        self._has_tried_newest = False

    def _content(self, content: Sequence[Any]) -> list[Any]:
        fitted, sent = [], []
        for block in content:
            if attachments_of([block]):
                standard: Block = dict(HumanMessage([block]).content_blocks[0])
                if problem := _REFUSED if block in self.refused else self._problem(standard):
                    kind = standard.get("mime_type") or block.get("type")
                    block = _text(f"[An attachment ({kind}) is left out here, since {problem}.]")
                else:
                    sent.append(block)
                    if standard["type"] in _MEDIA:
                        block = self._provider.attachment(block, standard)
            fitted.append(block)
        self._sent += [sent] if sent else []
        return fitted

    def _problem(self, block: Block) -> str:
        provider = self._provider
        if "base64" in block:
            if not re.fullmatch(provider.media_types, block.get("mime_type") or ""):
                return "this model takes none of that type"
            if block["type"] == "image" and len(block["base64"]) > provider.largest_image:
                return "it is too large for this model"
        elif "url" in block and not provider.takes_links:
            return f"this model cannot open a link such as {block['url'][:200]}"
        return ""


class AttachmentsOnRefusal:
    """Serves one call that a graph makes, whose messages go as they are until they are refused.

    `refused` tells, by model, what earlier calls had to leave out before they were answered.
    """

    def __init__(self, provider: Provider, model: str, refused: dict[str, list[Block]]) -> None:
        self._model = model
        self._refused = refused
        self._is_needed = model in refused
        self._attachments = Attachments(provider, refused.get(model, ()))

    def fit(self, batch: list[list[BaseMessage]]) -> list[list[BaseMessage]]:
        return [*map(self._attachments.fit, batch)] if self._is_needed else batch

    def mend(self, error: BaseException, batch: list[list[BaseMessage]]) -> bool:
        """Whether `fit` will now give something else. An overflow is left to the graph."""
        fault = classify(error)
        if not (_may_be_about_content(fault) or fault.status == 413):
            return False
        if not self._is_needed:
            self._is_needed = True
            if self.fit(batch) != batch:
                return True
        return self._attachments.leave_out_after(error)

    def note_accepted(self) -> None:
        if self._is_needed:
            self._refused[self._model] = self._attachments.refused


def _may_be_about_content(fault: Fault) -> bool:
    return fault.kind == "permanent" and fault.status not in _NOT_ABOUT_CONTENT


def _text(text: str) -> Block:
    return {"type": "text", "text": text}
