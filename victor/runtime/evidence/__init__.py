"""What the members of a team share: evidence, a register, and a board that points to both."""

from victor.runtime.evidence.board import Board
from victor.runtime.evidence.dossier import Dossier, Item, Quota
from victor.runtime.evidence.tools import dossier_lent_to, tools_for

__all__ = ["Board", "Dossier", "Item", "Quota", "dossier_lent_to", "tools_for"]
