"""Makes each assignment a run of its own in LangChain's callback tree."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    var_child_runnable_config,
)

from victor.journal.records import MemberEnded
from victor.runtime.assignment import Assignment, AssignmentHook, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.signals import Dismissed, MemberApprovalPause, Stop


def has_handlers(config: RunnableConfig) -> bool:
    callbacks = config.get("callbacks")
    return bool(callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks)


class CallbackTree(AssignmentHook):
    """An assignment that begins inside another, as a delegation does, goes beneath that one."""

    def __init__(self) -> None:
        self._enclosing: ContextVar[BaseCallbackManager] = ContextVar("victor_callbacks")

    @asynccontextmanager
    async def around(self, ctx: AssignmentContext, assignment: Assignment) -> AsyncIterator[None]:
        ended = ctx.get(MemberEnded)
        if ended and ended.status == "completed":
            yield
            return
        config = ctx.config
        metadata = {**config["metadata"], **assignment.labels, "victor_key": ctx.key}
        parent = self._enclosing.get(config["callbacks"])
        manager = get_async_callback_manager_for_config(
            {"callbacks": parent, "tags": config["tags"], "metadata": metadata}
        )
        task = ctx.run.screen(render(assignment.task))
        run = await manager.on_chain_start(None, {"task": task}, name=ctx.member.id)
        config["callbacks"] = children = run.get_child()
        # A member that this one delegates to must not bear this one's tag.
        enclosing = children.copy()
        enclosing.remove_tags([f"member:{ctx.path}"])
        token = self._enclosing.set(enclosing)
        # A model that is bound to tools takes its parent from the ambient config.
        ambient = var_child_runnable_config.get() or {}
        ambient_token = var_child_runnable_config.set({**ambient, "callbacks": children})
        try:
            yield
        except (MemberApprovalPause, Stop, Dismissed) as signal:
            await run.on_chain_end({"status": _status_after(signal)})
            raise
        except BaseException as error:
            await run.on_chain_error(error)
            raise
        else:
            await run.on_chain_end({"status": "completed", "result": render(ctx.value)})
        finally:
            var_child_runnable_config.reset(ambient_token)
            self._enclosing.reset(token)


def _status_after(signal: BaseException) -> str:
    if isinstance(signal, Stop):
        return signal.status
    return "dismissed" if isinstance(signal, Dismissed) else "waiting"
