"""What a member is given in a team file: its model, its tools and its policy."""

import re
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, get_args

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from victor import tools as built_in
from victor.calls.policy import OTHERS
from victor.calls.shell.rules import Pattern
from victor.calls.traits import Toolset, Verdict, as_tool
from victor.environment import is_secret
from victor.errors import ConfigurationError
from victor.journal.rules import Ask
from victor.members.member import Member
from victor.runtime.limits import Price
from victor.teamfiles import spec
from victor.teamfiles.checker import Checker
from victor.teamfiles.document import Node
from victor.teamfiles.references import located, split
from victor.text import describe, nearest

TOOLS = {
    name: tool for name in built_in.__all__ if isinstance(tool := getattr(built_in, name), BaseTool)
}
PROVIDERS = (
    *("anthropic", "anthropic_bedrock", "azure_ai", "azure_openai", "baseten", "bedrock"),
    *("bedrock_converse", "bedrock_mantle_anthropic", "bedrock_mantle_openai", "cohere"),
    *("deepseek", "fireworks", "google_anthropic_vertex", "google_genai", "google_vertexai"),
    *("groq", "huggingface", "ibm", "langsmith", "litellm", "meta", "mistralai", "nvidia"),
    *("ollama", "openai", "openrouter", "perplexity", "together", "upstage", "xai"),
)
"""LangChain's, which it does not publish. A later one is known by its installed package."""


def model_settings(check: Checker, node: Node) -> dict[str, Any]:
    """The arguments of `Member` that a `model` entry stands for."""
    entries = check.given(spec.Model, node) if isinstance(node.value, dict) else {"name": node}
    settings: dict[str, Any] = {"model": None}
    if name := entries.get("name"):
        with check.at(name):
            if isinstance(name.value, str) and split(name.value):
                settings["model"] = check.python(name, "a chat model", _is_runnable)
            else:
                settings["model"] = require_model_name(name.value)
    if price := entries.get("price"):
        settings["price"] = check.build(Price, price)
    if context := entries.get("context_tokens"):
        settings["context_tokens"] = context.value
    options = dict(entries["options"].value) if "options" in entries else {}
    if "api_key" in options:
        advice = "Keep the key out of the file: name its variable in api_key_env."
        check.report(node.at("options", "api_key"), advice)
    variable = entries.get("api_key_env")
    # The value is not repeated, since it may be the key itself.
    if variable and not (re.fullmatch(r"\w+", variable.value) and is_secret(variable.value)):
        check.report(
            variable,
            "api_key_env takes the name of a variable that ends in _KEY or _TOKEN, by which "
            "Victor knows to keep it from the shell and the store.",
        )
    options |= {key: entries[key].value for key in ("base_url", "api_key_env") if key in entries}
    return settings | {"model_options": options}


def require_model_name(name: object) -> str:
    provider, _, model = name.partition(":") if isinstance(name, str) else ("", "", "")
    if not model.strip():
        given = f", not {name!r}" if isinstance(name, str) else ""
        raise ConfigurationError(f"Name a model as provider:model, such as openai:MODEL{given}.")
    known = provider.lower()
    if known not in PROVIDERS and not (known.isidentifier() and find_spec(f"langchain_{known}")):
        raise ConfigurationError(f"There is no provider {provider!r}. {nearest(known, PROVIDERS)}")
    return f"{known}:{model.strip()}"


def with_model(member: Member, model: str) -> Member:
    """A server's address holds for its provider alone, and a price for its model alone."""
    if member.model is None or member.model == model:
        return member
    same = isinstance(member.model, str) and member.model.split(":")[0] == model.split(":")[0]
    options = member.model_options if same else {}
    return replace(member, model=model, model_options=options, price=None, context_tokens=None)


def tools_and_policy(check: Checker, member: Node, entries: dict[str, Node]) -> dict[str, Any]:
    """The `tools` and `policy` arguments of `Member`."""
    tools: list[Any] = []
    names: list[str] = []
    is_complete = "tools" in entries or member.value.get("tools") is None
    is_complete &= entries.keys().isdisjoint({"agent", "team", "command"})
    for node in member.items("tools"):
        found = _tools(check, node)
        is_complete &= bool(found)
        for tool in found:
            tools.append(tool)
            if not isinstance(tool, BaseTool):
                is_complete = False
            elif tool.name in names:
                check.report(node, f"The tool {tool.name!r} is given twice.")
            else:
                names.append(tool.name)
    policy = {}
    for name, node in entries["policy"].children.items() if "policy" in entries else ():
        if is_complete and name != OTHERS and name not in names:
            hint = nearest(name.lower(), names)
            check.report(node, f"The policy names {name!r}, not a tool of this member. {hint}")
        if isinstance(node.value, str) and split(node.value):
            policy[name] = check.python(node, "a function", callable)
        elif isinstance(node.value, dict) and not _has_conditions(node):
            policy[name] = _shell_rules(check, node)
        else:
            policy[name] = _rule(check, node)
    return {"tools": tools, "policy": policy}


def _shell_rules(check: Checker, node: Node) -> dict[str, str | Ask | None]:
    rules = {}
    for pattern, entry in node.children.items():
        with check.at(entry):
            Pattern(pattern)
        rules[pattern] = _rule(check, entry)
    return rules


def _has_conditions(node: Node) -> bool:
    """With a plain rule as its value, `ask` would be the pattern of a command."""
    return "ask" in node.children and isinstance(node.at("ask").value, dict)


def _rule(check: Checker, node: Node) -> str | Ask | None:
    if _has_conditions(node):
        return conditions(check, check.valid(spec.Ask, node)["ask"])
    return check.choice(node, "rule", get_args(Verdict))


def conditions(check: Checker, node: Node) -> Ask | None:
    before = len(check.problems)
    options = {key: entry.value for key, entry in check.given(spec.Conditions, node).items()}
    if "escalate" in options:
        options["escalate"] = conditions(check, node.at("escalate"))
    with check.at(node):
        return Ask(**options) if len(check.problems) == before else None
    return None


def _tools(check: Checker, node: Node) -> list[Any]:
    if isinstance(node.value, dict):
        return _configured(check, node)
    if not isinstance(node.value, str) or not split(node.value):
        name = check.choice(node, "built-in tool", TOOLS)
        return [TOOLS[name]] if name else []
    found = check.python(node, "a tool, or a list of tools", _is_tool)
    try:
        listed = found if isinstance(found, list | tuple) else [found] if found else []
        return [tool if isinstance(tool, Toolset) else _offered(tool) for tool in listed]
    except Exception as error:  # A signature can defeat LangChain or Pydantic in many ways.
        check.report(node, f"{node.value} cannot be made a tool. {describe(error)}")
        return []


def _offered(source: object) -> BaseTool:
    """Fails here, where the line is known, if the tool's arguments have no JSON Schema."""
    convert_to_openai_tool(tool := as_tool(source))
    return tool


def _configured(check: Checker, node: Node) -> list[Any]:
    entries, folder = check.given(spec.Tool, node), node.file.parent
    keys = spec.Tool.model_fields.keys()
    if len(node.value) != 1 or (None in node.value.values() and node.value.keys() <= keys):
        message = "Give one of `shell`, `mcp` and `skills` here, with its settings indented below."
        check.report(node, message)
        return []
    for kind, entry in entries.items():
        with check.at(entry):
            if kind == "mcp":
                return _servers(check, entry)
            if kind == "skills":
                return [built_in.skill_tool(*(located(path, folder) for path in entry.value))]
            settings = check.given(spec.Shell, entry)
            return [built_in.shell_tool(**{key: each.value for key, each in settings.items()})]
    return []


def _servers(check: Checker, node: Node) -> list[built_in.MCPServer]:
    folder = node.file.parent
    if isinstance(node.value, str):
        return built_in.mcp_servers(located(node.value, folder))
    if "file" not in node.children:
        return [*filter(None, [check.build(built_in.MCPServer, node, cwd=folder.absolute())])]
    settings = {key: entry.value for key, entry in check.given(spec.MCPFile, node).items()}
    if "file" not in settings:
        return []
    return built_in.mcp_servers(located(settings["file"], folder), only=settings.get("only"))


def _is_runnable(value: object) -> bool:
    return isinstance(value, Runnable)


def _is_tool(value: object) -> bool:
    return isinstance(value, BaseTool | Toolset | list | tuple) or callable(value)
