"""Small screens that ask one thing, or show one text."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import OptionList, Static

from victor.streaming.visible import visible
from victor.tui import look
from victor.tui.editor import Editor
from victor.tui.sheet import Sheet

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    """Esc gives None."""

    DEFAULT_CSS = """
    Dialog {
        align: center middle;
        background: $background 50%;
        & > Vertical {
            width: 94%;
            max-width: 96;
            height: auto;
            padding: 1;
            background: $surface;
            border: round $primary;
            border-title-color: $foreground;
        }
        & > Vertical > * { height: auto; max-height: 75vh; }
        OptionList { text-wrap: nowrap; text-overflow: ellipsis; scrollbar-size-vertical: 1; }
        TextArea { min-height: 3; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Close")]

    def __init__(self, title: str, content: Widget, keys: str, note: str = "") -> None:
        super().__init__()
        self._box = Vertical(*[Static(Text(f"{visible(note)}\n"))] * bool(note), content)
        self._box.border_title = look.line(title, "bold")
        self._box.border_subtitle = keys

    def compose(self) -> ComposeResult:
        yield self._box

    def on_click(self, event: events.Click) -> None:
        if event.widget is self and self.is_active:
            self.dismiss()


class Read(Dialog[None]):
    def __init__(self, title: str, pieces: Sequence[RenderableType]) -> None:
        super().__init__(title, Sheet(pieces), "↑ ↓ scroll · esc close")


class Choose(Dialog[int]):
    """Gives the index of the chosen option."""

    def __init__(self, title: str, options: Sequence[Text], first: int = 0, note: str = "") -> None:
        content = OptionList(*options, compact=True)
        content.highlighted = first
        super().__init__(title, content, "enter choose · esc close", note)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if self.is_active:
            self.dismiss(event.option_index)


class Ask(Dialog[str]):
    """Gives text that is not blank. A paste may hold several lines."""

    def __init__(self, title: str, text: str = "") -> None:
        self._editor = Editor(text)
        self._editor.select_all()
        super().__init__(title, self._editor, "enter done · ^j new line · esc close")

    def on_editor_submitted(self) -> None:
        if self.is_active and (text := self._editor.text.strip()):
            self.dismiss(text)
