"""A LangChain tool, as an effect that a member can perform."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ValidationError

from victor.journal.content import attachments_of, text_of
from victor.journal.decisions import schema_problem, unknown_argument
from victor.journal.plain import as_text, plain
from victor.journal.records import ToolCall
from victor.members.policy import Policy
from victor.members.structured import problems_in
from victor.members.traits import traits_of
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import call_user
from victor.runtime.effects import Args, Effect, Verdict
from victor.runtime.host.calls import tool_message
from victor.runtime.injection import Injector
from victor.runtime.seat import Seat
from victor.text import without

LONGEST_RESULT = 1_000_000
LONGEST_MEDIA = 20_000_000


class Tool:
    def __init__(self, tool: BaseTool, policy: Policy) -> None:
        self.name = tool.name
        self.ends_work = tool.return_direct
        self.is_blocking = _is_blocking(tool)
        spec = convert_to_openai_tool(tool)
        self.spec: Any = tool if tool.extras else spec
        """What a model is bound to. Only the tool itself carries a provider's own options."""
        self._tool = tool
        self._policy = policy
        self._traits = traits_of(tool)
        self._injector = Injector(tool)
        self.reads = self._injector.reads
        # A `Tool` of one string reports the signature of LangChain's own `_run` as its schema.
        is_simple = isinstance(tool, SimpleTool) and tool.args_schema is None
        self._shown = None if is_simple else tool.tool_call_schema
        self.schema = _json_schema(self._shown, spec)
        self._function = _bare_function(tool, self.schema)

    def effect(self, seat: Seat, call: ToolCall, secrets: Sequence[str] = ()) -> Effect:
        return Effect(
            name=self.name,
            args=call.args,
            run=partial(self._run, seat, call.id, secrets),
            idempotent=self._traits.idempotent,
            read_only=self._traits.read_only,
            judge=self._judge,
            describe=partial(self._describe, seat) if self._traits.describe else None,
            schema=self.schema,
            origin="reply",
        )

    async def _judge(self, args: Args) -> Verdict:
        return await self._policy.judge(self.name, self._validated(args), self._traits.policy)

    def _validated(self, args: Args) -> Args:
        """The arguments as the tool will get them, so that "5000" cannot slip past `> 100`."""
        problem = unknown_argument(self.schema, args)
        if not (isinstance(self._shown, type) and issubclass(self._shown, BaseModel)):
            problem = problem or schema_problem(self.schema, args)
        elif not problem:
            try:
                return self._shown.model_validate(args).model_dump()
            except ValidationError as error:
                problem = problems_in(error)
        if problem:
            raise Refusal(f"The arguments do not fit {self.name}. {problem}")
        return copy.deepcopy(args)

    async def _describe(self, seat: Seat, args: Args) -> str:
        assert self._traits.describe
        return str(await call_user(self._traits.describe, plain(args), seat.config))

    async def _run(
        self, seat: Seat, id: str, secrets: Sequence[str], args: Args, config: RunnableConfig
    ) -> Any:
        host = seat.run.host
        if self._function and not host.is_traced:
            # With no handler to tell, LangChain's `invoke` adds nothing but most of the cost.
            values = vars(cast(type[BaseModel], self._tool.args_schema).model_validate(args))
            output = await call_user(self._function, **values)
            message = output if type(output) is str else tool_message(output, id)
        else:
            args |= self._injector.arguments(host, config, id)
            call: Any = {"type": "tool_call", "name": self.name, "args": args, "id": id}
            invoke = self._tool.invoke if self.is_blocking else self._tool.ainvoke
            message = await call_user(invoke, call, config)
        return stored_result(message, [*secrets, *seat.run.api_keys])


def stored_result(message: object, secrets: Sequence[str] = ()) -> Any:
    """A tool's output as bounded plain data. Raises `Refusal` if it reports an error."""
    if not isinstance(message, ToolMessage | str):
        raise Refusal(
            f"The tool ran and returned a {type(message).__name__}, which a member cannot apply."
        )
    content = message if isinstance(message, str) else message.content
    text = without(plain(text_of(content)), secrets)
    if len(text) > LONGEST_RESULT:
        text = f"{text[:LONGEST_RESULT]}\n[The rest of {len(text)} characters was not kept.]"
    if isinstance(message, ToolMessage) and message.status == "error":
        raise Refusal(text)
    media = attachments_of(content)
    if not media:
        return text
    if len(as_text(media := plain(media))) > LONGEST_MEDIA:
        return f"{text}\n[Attachments of over {LONGEST_MEDIA} bytes were not kept.]"
    return [{"type": "text", "text": text}, *media] if text else media


def _is_blocking(tool: BaseTool) -> bool:
    """LangChain would run such a tool in the loop's own pool, which has only a few threads."""
    return not getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)


def _bare_function(tool: BaseTool, schema: dict[str, Any]) -> Callable[..., Any] | None:
    """The function of a tool that has no options and takes nothing but the model's arguments."""
    if type(tool) is not StructuredTool or tool.response_format != "content":
        return None
    if tool.callbacks or tool.verbose or tool.handle_tool_error or tool.handle_validation_error:
        return None
    function, fields = tool.coroutine or tool.func, getattr(tool.args_schema, "model_fields", None)
    if function is None or fields is None:
        return None
    names = inspect.signature(function).parameters.keys()
    is_bare = names == fields.keys() == schema.get("properties", {}).keys()
    return function if is_bare and names.isdisjoint(("args", "kwargs")) else None


def _json_schema(shown: Any, spec: dict[str, Any]) -> dict[str, Any]:
    """A server's own schema is kept whole, since conversion for models simplifies it."""
    schema: dict[str, Any] = (
        shown if isinstance(shown, dict) else spec.get("function", {}).get("parameters", {})
    )
    return schema
