"""The parts of the hierarchical formation: batches, their outcomes, and the gate to completion."""

from victor.formations.delegation.forms import Review

__all__ = ["Review"]
