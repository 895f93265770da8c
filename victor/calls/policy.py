"""Which calls run, which ask a person, and which are refused."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from difflib import get_close_matches
from typing import TypeAlias, cast, get_args

from victor.calls.reach import tools_reached
from victor.calls.shell.rules import ShellRules
from victor.calls.traits import Args, Ruling, Traits, Verdict
from victor.errors import ConfigurationError
from victor.journal.rules import Ask
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import call_user
from victor.text import describe, nearest

Judge: TypeAlias = str | Ask | Callable[[Args], str | Ask | Awaitable[str | Ask]]
Rule: TypeAlias = Judge | Mapping[str, str | Ask]
"""A verdict, a function of the arguments, or a verdict for each pattern of shell commands."""

OTHERS = "*"
_TYPO = 0.75
_CHOICES = '"allow", "sandbox", "ask" or "deny"'


class Policy:
    """A member's rules by tool name. The name `*` stands for every tool without a rule."""

    def __init__(self, member: str, rules: Mapping[str, Rule]) -> None:
        if not isinstance(rules, Mapping):
            raise ConfigurationError(
                f'The policy of {member!r} must map tool names to rules, as {{"send": "ask"}} does.'
            )
        self._member = member
        self._rules = {name: self._judge_of(name, rule) for name, rule in rules.items()}

    def _judge_of(self, name: str, rule: Rule) -> Judge:
        if isinstance(rule, Mapping):
            return ShellRules({text: self._checked(text, each) for text, each in rule.items()})
        advice = ", or a function of the arguments that returns one"
        return rule if callable(rule) else self._checked(name, rule, advice)

    def _checked(self, name: str, rule: object, advice: str = "") -> Ruling:
        if verdict := _verdict(rule):
            return verdict
        raise ConfigurationError(
            f"The policy of {self._member!r} has {rule!r} for {name!r}. Use {_CHOICES}{advice}."
        )

    def require_tools(self, names: Collection[str], *code: object) -> None:
        """Refuse a rule for no tool, since the tool that was meant would go ungated.

        A rule may name one of `names`, or a tool that `code` refers to. Beside a rule for all
        others, it may also name a tool that is made at run time, unless it looks like a typo.
        """
        unknown = self._rules.keys() - {OTHERS, *names}
        reached = tools_reached(code, unknown) if unknown else set()
        known = [*names, *sorted(reached.difference(names))]
        for name in sorted(unknown - reached, key=str):
            if OTHERS not in self._rules or get_close_matches(str(name), known, cutoff=_TYPO):
                raise ConfigurationError(
                    f"The policy of {self._member!r} names {name!r}, which is not one of its "
                    f"tools. {nearest(str(name), known)} To name a tool that is made at run time, "
                    f'also give a rule for "{OTHERS}".'
                )

    def rule_for(self, tool: str, default: Ruling) -> Judge:
        return self._rules.get(tool) or self._rules.get(OTHERS, default)

    def traits_for(self, tool: str, traits: Traits) -> Traits:
        """A kind of policy may also say how a person is asked about a tool."""
        return traits

    async def judge(self, tool: str, args: Args, default: Ruling = "allow") -> Ruling:
        """Raises `Refusal` where a rule fails to give a verdict."""
        rule = self.rule_for(tool, default)
        try:
            answer = await call_user(rule, args) if callable(rule) else rule
        except Exception as error:
            raise Refusal(f"The call did not run. Its policy raised {describe(error)}") from error
        if verdict := _verdict(answer):
            return verdict
        raise Refusal(f"The call did not run. Its policy returned {answer!r}, not {_CHOICES}.")


def _verdict(value: object) -> Ruling | None:
    if isinstance(value, Ask):
        return value
    word = value.lower() if isinstance(value, str) else None
    return cast(Verdict, word) if word in get_args(Verdict) else None
