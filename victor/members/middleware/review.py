"""`HumanInTheLoopMiddleware` as part of a member's policy, so that the gate does the asking."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from victor.calls.policy import Judge, Policy, Rule
from victor.calls.traits import Args, Ruling, Traits
from victor.members.middleware.scope import current_scope
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import call_user
from victor.text import describe


class ReviewedPolicy(Policy):
    """Asks where the member's own rules would allow. It never loosens them."""

    def __init__(self, member: str, rules: Mapping[str, Rule], reviews: Sequence[Any]) -> None:
        super().__init__(member, rules)
        self._reviews = {name: how for each in reviews for name, how in each.interrupt_on.items()}

    def rule_for(self, tool: str, default: Ruling) -> Judge:
        rule = super().rule_for(tool, default)
        if tool not in self._reviews:
            return rule
        return partial(self._reviewed, tool, rule)

    def traits_for(self, tool: str, traits: Traits) -> Traits:
        if not (review := self._reviews.get(tool)):
            return traits
        describer = partial(self._description, tool) if "description" in review else traits.describe
        return replace(traits, decisions=tuple(review["allowed_decisions"]), describe=describer)

    async def _reviewed(self, tool: str, rule: Judge, args: Args) -> Any:
        verdict = await call_user(rule, args) if callable(rule) else rule
        if str(verdict).lower() not in ("allow", "sandbox"):
            return verdict
        when = self._reviews[tool].get("when")
        asks = not when or await call_user(when, current_scope.get().tool_request(tool, args))
        return "ask" if asks else verdict

    async def _description(self, tool: str, args: Args, config: RunnableConfig) -> Any:
        description = self._reviews[tool]["description"]
        if not callable(description):
            return description
        scope = current_scope.get()
        request = scope.tool_request(tool, args)
        try:
            return await call_user(description, request.tool_call, request.state, scope.runtime)
        except Exception as error:
            raise Refusal(
                f"The call did not run. Its description raised {describe(error)}"
            ) from None
