"""A text box in which Enter submits."""

from textual import events
from textual.message import Message
from textual.timer import Timer
from textual.widgets import TextArea

_PASTE_GAP = 0.05


class Editor(TextArea):
    """Some terminals send a paste as keys, so an Enter with more right behind it is a new line."""

    class Submitted(Message):
        """Enter was pressed."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text, compact=True, highlight_cursor_line=False)
        self._entered: Timer | None = None

    def on_key(self, event: events.Key) -> None:
        """Not bindings, which would run after the keys that were typed next."""
        if self._entered and (event.is_printable or event.key in ("enter", "tab", "ctrl+j")):
            self._entered.stop()
            self._entered = None
            self.insert("\n")
        if event.key == "enter":
            self._entered = self.set_timer(_PASTE_GAP, self._submit)
        elif event.key == "ctrl+j":
            self.insert("\n")
        else:
            return
        event.prevent_default().stop()

    def _submit(self) -> None:
        self._entered = None
        self.post_message(self.Submitted())
