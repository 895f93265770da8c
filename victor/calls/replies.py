"""The model calls that a member's code makes, retried in place and replayed with its tool calls."""

import asyncio
import itertools
from collections import Counter
from contextlib import nullcontext

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import messages_from_dict, messages_to_dict
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ensure_config

from victor.calls.caller import Caller
from victor.calls.pacing import PacedCall
from victor.calls.results import UNSTORED, pack, unpack
from victor.compat.interception import ModelRequest
from victor.journal.records import Noted
from victor.providers.attachments import AttachmentsOnRefusal
from victor.providers.models import adapted_model
from victor.providers.registry import provider_of
from victor.runtime.bridge import block_on, is_current, on_loop
from victor.text import digest


class ModelCalls:
    """Serves one attempt of the code at `step`.

    Code that runs again must come to the same tool calls, or an approval would never find its
    call. So the replies that it got before calling a tool are stored, and no others.
    """

    def __init__(self, caller: Caller, step: str, loop: asyncio.AbstractEventLoop) -> None:
        self._ctx = ctx = caller.ctx
        self._serde = caller.serde
        self._prefix = f"reply/{digest(step.partition('#')[0])}"
        self._has_stored = bool(ctx.get(Noted, self._prefix))
        self._loop = loop
        self._site = caller.site
        self._retry = caller.retry
        self._refused = caller.refused_attachments
        self._uncharged = caller.uncharged
        self._seen: Counter[str] = Counter()
        self._unstored: list[tuple[str, ModelRequest, LLMResult]] = []
        self._stored: list[str] = []

    def adapted(self, model: BaseChatModel) -> BaseChatModel:
        return adapted_model(model)

    def call(self, request: ModelRequest) -> LLMResult:
        site, retries = self._site(ensure_config()), itertools.count()
        paced = self._paced(request, blocking=True)
        attachments = self._attachments(request.model)
        while not (result := self._recall(site, request)):
            try:
                with paced.attempt() if paced else nullcontext():
                    result = request.proceed(attachments.fit(request.messages))
                attachments.note_accepted()
                return self._answered(site, request, result)
            except Exception as error:
                if paced and (paced.is_patient or attachments.mend(error, request.messages)):
                    continue
                if not self._retry or is_current(self._loop):
                    raise
                if not block_on(self._retry(error, next(retries)), self._loop):
                    raise
        return result

    async def acall(self, request: ModelRequest) -> LLMResult:
        site, retries = self._site(ensure_config()), itertools.count()
        paced = self._paced(request, blocking=False)
        attachments = self._attachments(request.model)
        while not (result := self._recall(site, request)):
            try:
                with paced.attempt() if paced else nullcontext():
                    result = await request.proceed(attachments.fit(request.messages))
                attachments.note_accepted()
                return self._answered(site, request, result)
            except Exception as error:
                if paced and (paced.is_patient or attachments.mend(error, request.messages)):
                    continue
                if not self._retry:
                    raise
                if not await on_loop(self._retry(error, next(retries)), self._loop):
                    raise
        return result

    def store(self) -> None:
        ctx = self._ctx
        for _ in range(len(self._unstored)):
            site, request, result = self._unstored.pop(0)
            if not result.generations:
                # It is a stream that has not ended yet.
                self._keep(site, request, result)
                continue
            replies = [
                messages_to_dict([g.message for g in each if isinstance(g, ChatGeneration)])
                for each in result.generations
            ]
            step = self._take(self._name(site, request))
            if (packed := pack(self._serde, replies, ctx.run.api_keys)) != UNSTORED:
                ctx.note(self._prefix)
                ctx.journal.append(Noted(key=ctx.key, step=step, value=packed))

    def forget(self) -> None:
        """The code has failed, and with the same replies it would only fail again."""
        while self._stored:
            self._ctx.journal.append(Noted(key=self._ctx.key, step=self._stored.pop()))

    def _paced(self, request: ModelRequest, *, blocking: bool) -> PacedCall | None:
        """Only the calls that Victor counts and retries wait their turn."""
        patience = self._ctx.team.limits.rate_limit_patience
        return PacedCall(request.model, patience, blocking=blocking) if self._retry else None

    def _attachments(self, model: BaseChatModel) -> AttachmentsOnRefusal:
        kind = model._llm_type
        return AttachmentsOnRefusal(provider_of(kind), f"{kind}:{_name_of(model)}", self._refused)

    def _recall(self, site: str, request: ModelRequest) -> LLMResult | None:
        name = self._name(site, request) if self._has_stored else ""
        noted = self._ctx.get(Noted, f"{name}/{self._seen[name]}")
        if not (noted and noted.value):
            return None
        self._take(name)
        replies = map(messages_from_dict, unpack(self._serde, noted.value))
        return LLMResult(generations=[[ChatGeneration(message=m) for m in ms] for ms in replies])

    def _answered(self, site: str, request: ModelRequest, result: LLMResult) -> LLMResult:
        if self._uncharged is not None:
            self._uncharged.append((request.model, result))
        return self._keep(site, request, result)

    def _keep(self, site: str, request: ModelRequest, result: LLMResult) -> LLMResult:
        self._unstored.append((site, request, result))
        return result

    def _take(self, name: str) -> str:
        self._stored.append(f"{name}/{self._seen[name]}")
        self._seen[name] += 1
        return self._stored[-1]

    def _name(self, site: str, request: ModelRequest) -> str:
        sent = [[(m.type, m.content) for m in messages] for messages in request.messages]
        return f"{self._prefix}/{digest(site, _name_of(request.model), sent)}"


def _name_of(model: BaseChatModel) -> str:
    name = getattr(model, "model_name", None) or getattr(model, "model", "")
    return name if isinstance(name, str) else ""
