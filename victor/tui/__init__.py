"""The terminal app, and the widgets that it is made of."""

from victor.streaming.lanes import RunState
from victor.tui.approval import ApprovalModal
from victor.tui.graph import awatch, watch
from victor.tui.lanes import Lanes
from victor.tui.team import TeamView

__all__ = ["ApprovalModal", "Lanes", "RunState", "TeamView", "awatch", "watch"]
