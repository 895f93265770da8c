"""The team of `victor demo`. Its models are scripted, and all else is real."""

from victor.runs.demo.project import new_job
from victor.runs.demo.team import demo_team

__all__ = ["demo_team", "new_job"]
