"""Test a team without a provider: script its models, or replay a stored run against it."""

from victor.testing.replaying import areplay, replay
from victor.testing.scripted import Call, Request, ScriptedModel, ScriptError, Step, call

__all__ = ["Call", "Request", "ScriptError", "ScriptedModel", "Step", "areplay", "call", "replay"]
