"""Who must approve a call, and by when."""

import unicodedata
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from victor.errors import ConfigurationError

UNATTENDED = ("grant", "--yes")
"""The ways by which a person approves calls unseen, which meet no rule that needs names."""

_LONGEST = timedelta(days=36500).total_seconds()


class Ask(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The rule "ask", with conditions. It can stand wherever a policy takes "ask".

    Victor records and compares the names that it is given. The application vouches for them.

    Args:
        by: The names of those who may answer. By default anyone may.
        approvals: How many different people must approve. One is enough to reject.
        expires: The seconds after which the request takes no answer, and is rejected.
        escalate: The rule of a new request that takes the place of the expired one.

    Raises:
        ConfigurationError: An argument is invalid, or nobody could meet the conditions.
    """

    by: Sequence[str] | None = None
    approvals: int = 1
    expires: float | None = None
    escalate: "Ask | None" = None

    def __post_init__(self) -> None:
        if self.by is not None:
            if not isinstance(self.by, list | tuple | set) or not all(map(is_name, self.by)):
                raise ConfigurationError(f"by must be a list of names, not {self.by!r}.")
            force_setattr(self, "by", tuple(sorted({*self.by})))
        if type(self.approvals) is not int or self.approvals < 1:
            raise ConfigurationError(f"approvals must be 1 or more, not {self.approvals!r}.")
        if self.by is not None and _people(self.by) < self.approvals:
            raise ConfigurationError(
                f"by must name at least {self.approvals}, or nobody could approve the call."
            )
        if self.expires is not None and not _is_span(self.expires):
            raise ConfigurationError(f"expires must be seconds above 0, not {self.expires!r}.")
        if not isinstance(self.escalate, Ask | None):
            raise ConfigurationError(f"escalate must be an Ask, not {self.escalate!r}.")
        if self.escalate and not self.expires:
            raise ConfigurationError("escalate needs expires, which says when.")

    @property
    def needs_names(self) -> bool:
        """Whether it matters who answers, so that nothing may answer in a person's place."""
        return self.by is not None or self.approvals > 1

    def admits(self, name: str) -> bool:
        return name in self.by if self.by else bool(name) or not self.needs_names

    def is_met_by(self, names: Collection[str]) -> bool:
        admitted = [name for name in names if self.admits(name)]
        return not self.needs_names or _people(admitted) >= self.approvals

    def joined(self, other: "Ask") -> "Ask | None":
        """The rule that meets both, or None if too few people may answer under both."""
        lists = [{*rule.by} for rule in (self, other) if rule.by]
        by = [*set.intersection(*lists)] if lists else None
        approvals = max(self.approvals, other.approvals)
        if by is not None and _people(by) < approvals:
            return None
        expires = min((rule.expires for rule in (self, other) if rule.expires), default=None)
        mine, theirs = (rule.escalate if rule.expires else rule for rule in (self, other))
        escalate = mine.joined(theirs) if expires and mine and theirs else None
        return Ask(by=by, approvals=approvals, expires=expires, escalate=escalate)


def is_name(value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and bool(value) and value == value.strip()


def is_same_person(one: str, other: str) -> bool:
    return _people([one, other]) == 1


def _people(names: Collection[str]) -> int:
    """Names that differ only in case or Unicode form count once, as they are often one account."""
    return len({unicodedata.normalize("NFKC", name).casefold() for name in names})


def _is_span(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value <= _LONGEST
