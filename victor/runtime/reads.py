"""What a member is given of the graph around its team."""

from dataclasses import dataclass

CONTEXT_READ = "context read"
"""The step of a run's note that some code in it has looked at the runtime context."""


@dataclass(frozen=True, kw_only=True)
class Reads:
    """A retry with other values in these may be another job."""

    keys: frozenset[str] = frozenset()
    whole_state: bool = False
    context: bool = False

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(
            keys=self.keys | other.keys,
            whole_state=self.whole_state or other.whole_state,
            context=self.context or other.context,
        )
