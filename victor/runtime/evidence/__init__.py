"""What the members of a team share: evidence, a register, and a board that points to both."""

from victor.runtime.evidence.board import Board
from victor.runtime.evidence.citing import call_ids
from victor.runtime.evidence.store import EvidenceStore, Item, Quota
from victor.runtime.evidence.tools import store_lent_to, tools_for

__all__ = ["Board", "EvidenceStore", "Item", "Quota", "call_ids", "store_lent_to", "tools_for"]
