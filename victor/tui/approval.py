"""The inbox of requests that wait for a person."""

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Static, TextArea

from victor.errors import VictorError
from victor.journal.decisions import check_decision
from victor.journal.records import Signature
from victor.runs.approver import signed
from victor.streaming.entries import Request
from victor.streaming.lanes import RunState
from victor.streaming.visible import visible
from victor.tui.editor import Editor
from victor.tui.request import body, editable, headline, tab
from victor.tui.sheet import Sheet
from victor.tui.team import FRAME

Answer: TypeAlias = Callable[[Request, dict[str, Any]], Awaitable[object]]
Grant: TypeAlias = Callable[[Request], Awaitable[object]]
Approvals: TypeAlias = Callable[[Request], Awaitable[Sequence[Signature]]]
_Form: TypeAlias = Literal["", "reject", "respond", "edit"]

_KEYS = {"y": "approve", "n": "reject", "e": "edit", "r": "respond", "A": "always"}
_LABELS = {"approve": "Approve", "reject": "Reject", "edit": "Edit", "respond": "Reply"}
_LABELS_UNKNOWN = {"approve": "Run again", "reject": "Skip", "respond": "Supply result"}
_LABELS_QUESTION = {"respond": "Answer", "reject": "Decline"}
_PROMPTS = {"reject": "Reason (optional)", "respond": "What the member gets as the result"}
_STEPS = {"right": 1, "tab": 1, "left": -1, "shift+tab": -1}
_SCROLLS = ("up", "down", "pageup", "pagedown", "home", "end")
_SIGNS = {"escape": "esc", "ctrl+s": "^s"}


class Choice(Static):
    """Clicking it presses its key. It takes no focus, so Enter and Space choose nothing."""

    ALLOW_SELECT = False

    def __init__(self, key: str, label: str) -> None:
        super().__init__(Text.assemble((_SIGNS.get(key, key), "bold yellow"), " ", label))
        self.key = key

    def on_click(self, event: events.Click) -> None:
        if event.chain == 1:
            self.screen.post_message(events.Key(self.key, None))


class ApprovalModal(ModalScreen[None]):
    """A Textual screen that shows a run's open requests, and closes when there are none.

    A `VictorError` that either function raises is shown.

    Args:
        state: The run.
        answer: An async function of a request and the person's decision.
        grant: An async function of a request, whose member is to be allowed
            `request.record.question.offered` from now on. Without it, "Always allow" is not
            offered.
        approvals: An async function of a request, which gives its `Runs.approvals` to show.
    """

    GUARD = 0.7
    """Seconds that must pass after a request appears, and after a stray key, before an answer."""

    AUTO_FOCUS = "Sheet"
    DEFAULT_CSS = """
    ApprovalModal {
        align: center bottom;
        padding-bottom: 1;
        background: $background 20%;
        & > Vertical {
            width: 96%;
            max-width: 104;
            height: auto;
            padding: 0 1;
            background: $surface;
            border: heavy $warning;
            border-title-style: bold;
        }
        #inbox, #problem { text-wrap: wrap; max-height: 3; }
        #inbox { margin-bottom: 1; }
        #problem { color: $text-error; }
        Sheet, TextArea { height: auto; margin: 1 0; padding: 0; }
        TextArea { background: $panel; }
        Editor { max-height: 3; margin: 0 0 1 0; }
        #choices { height: 1; }
        #choices.guarded { opacity: 45%; }
        Choice { width: auto; padding: 0 1; margin-right: 1; background: $panel; }
        Choice:hover { background: $primary 35%; }
    }
    """

    def __init__(
        self,
        state: RunState,
        answer: Answer,
        grant: Grant | None = None,
        approvals: Approvals | None = None,
    ) -> None:
        super().__init__()
        self._state, self._answer, self._grant = state, answer, grant
        self._approvals = approvals
        self.request: Request | None = None
        self._form: _Form = ""
        self._listed: list[Request] = []
        self.hints: list[str] = []
        """The keys of the app that work over it."""
        self._hints: list[str] = []
        self._keys: dict[str, str] = {}
        self._touched = 0.0
        self._box, self._choices = Vertical(), Horizontal(id="choices")
        self._inbox, self._headline = Static(id="inbox"), Static()
        self._sheet, self._problem = Sheet(), Static(id="problem")
        self._input, self._editor = Editor(), TextArea(compact=True)

    def compose(self) -> ComposeResult:
        with self._box:
            yield from (self._inbox, self._headline, self._sheet, self._editor, self._input)
            yield from (self._problem, self._choices)

    async def on_mount(self) -> None:
        await self.sync()
        self.set_interval(FRAME, lambda: self.call_later(self.sync))

    def on_screen_resume(self) -> None:
        self._touched = Message().time

    def _fit(self) -> None:
        """The choices stay on screen, however long the request."""
        around = 9 + 2 * self._inbox.display + 4 * self._input.display + 2 * self._problem.display
        for widget in self._sheet, self._editor:
            widget.styles.max_height = max(self.size.height - around, 3)

    async def sync(self) -> None:
        waiting = list(self._state.requests.values())
        if self._form and self.request not in waiting:
            # The form stays, or the rest of what is typed would be taken for commands.
            self._complain("This request no longer waits. Press esc.")
        elif not waiting:
            self.request = None
            self._leave()
        elif self.request is None or self.request not in waiting:
            await self._show(waiting[0])
            self._touched = Message().time
        elif waiting != self._listed:
            self._list(self.request)
        self._fit()
        below = round(self._sheet.max_scroll_y - self._sheet.scroll_y)
        hints = [f"↓ {below} more lines"] if below > 0 and self._sheet.display else []
        if len(waiting) > 1 and not self._form:
            hints.append("← → other requests")
        hints += () if self._form else self.hints
        if self._hints != hints:
            self._hints, self._box.border_subtitle = hints, " · ".join(hints)
        self._choices.set_class(Message().time < self._touched + self.GUARD, "guarded")

    async def on_key(self, event: events.Key) -> None:
        """Not bindings, which run later: a key is judged by when it was pressed, and in order."""
        if (request := self.request) is None:
            event.stop()
        elif self._form:
            await self._form_key(event, request)
        elif event.key == "escape":
            event.stop()
            self._leave()
        elif event.key in _STEPS:
            event.stop()
            at = self._listed.index(request) + _STEPS[event.key]
            await self._show(self._listed[at % len(self._listed)])
        elif event.key not in _SCROLLS:
            event.stop()
            choice = _KEYS.get(event.key, "")
            if choice in self._labels(request) and event.time >= self._touched + self.GUARD:
                await self._choose(request, choice)
            else:
                self._touched = max(self._touched, event.time)

    async def on_click(self, event: events.Click) -> None:
        if not self._form and (other := self._state.requests.get(event.style.meta.get("id", ""))):
            await self._show(other)

    async def on_editor_submitted(self) -> None:
        if self.request and self._form in _PROMPTS:
            await self._send(self.request, type=self._form, message=self._input.text or None)

    async def _form_key(self, event: events.Key, request: Request) -> None:
        if event.key == "escape":
            event.stop()
            await self._show(request)
        elif event.key == "enter" and self._form in _PROMPTS:
            event.stop()
            await self.on_editor_submitted()
        elif event.key == "ctrl+s" and self._form == "edit":
            try:
                args = json.loads(self._editor.text)
            except (ValueError, RecursionError) as error:
                self._complain(f"This is not JSON: {error}")
            else:
                await self._send(request, type="edit", edited_action={"args": args})

    async def _choose(self, request: Request, choice: str) -> None:
        match choice:
            case "reject" | "respond" | "edit":
                await self._show(request, choice)
            case _:
                await self._send(request, always=choice == "always", type="approve")

    async def _send(self, request: Request, *, always: bool = False, **decision: Any) -> None:
        if request not in self._state.requests.values():
            return
        try:
            check_decision(request.record, signed(decision), "tui")
            await self._answer(request, decision)
            if always and self._grant:
                await self._grant(request)
        except VictorError as error:
            self._complain(str(error))
        else:
            self._state.close(request.id, decision["type"])
            self._form = ""
            await self.sync()

    def _leave(self) -> None:
        if self.is_active:
            self.dismiss()

    def _complain(self, problem: str) -> None:
        if self._problem.content != (text := Text(visible(problem))):
            self._problem.update(text)
        self._problem.display = bool(problem)

    def _labels(self, request: Request) -> dict[str, str]:
        labels = _LABELS if request.kind == "approval" else _LABELS_UNKNOWN
        labels = _LABELS | _LABELS_QUESTION if request.is_question else labels
        offered = {choice: label for choice, label in labels.items() if choice in request.allowed}
        if self._grant and request.record.question.offered:
            offered["always"] = "Always allow"
        return offered

    async def _show(self, request: Request, form: _Form = "") -> None:
        given: Sequence[Signature] = ()
        with suppress(VictorError):  # Answering reports a store that has failed.
            given = await self._approvals(request) if self._approvals else ()
        self.request, self._form = request, form
        self._list(request)
        self._headline.update(headline(request))
        self._sheet.show(list(body(request, given)))
        self._sheet.scroll_home(animate=False)
        self._complain("")
        prompts = _PROMPTS | {"respond": "Your answer"} if request.is_question else _PROMPTS
        self._input.text, self._input.placeholder = "", prompts.get(form, "")
        self._editor.text = editable(request) if form == "edit" else ""
        self._editor.display, self._sheet.display = form == "edit", form != "edit"
        self._input.display = form in _PROMPTS
        self.set_focus({"": self._sheet, "edit": self._editor}.get(form, self._input))

        labels = self._labels(request)
        keys = {key: labels[choice] for key, choice in _KEYS.items() if choice in labels}
        if form:
            keys = {"ctrl+s": "Approve as edited"} if form == "edit" else {"enter": labels[form]}
        keys["escape"] = "Back" if form else "Later"
        # Choices that are being replaced cannot be clicked, so those that stay are left alone.
        if self._keys != keys:
            self._keys = keys
            async with self._choices.batch():
                await self._choices.remove_children()
                await self._choices.mount_all(Choice(*item) for item in keys.items())

    def _list(self, request: Request) -> None:
        self._listed = list(self._state.requests.values())
        if request not in self._listed:
            self._listed.insert(0, request)
        at, many = self._listed.index(request), len(self._listed)
        title = "Approval" if request.kind == "approval" else "Outcome unknown"
        title = "Question" if request.is_question else title
        self._box.border_title = f"{title} · {at + 1} of {many}" if many > 1 else title
        self._inbox.display = many > 1
        tabs = (tab(other, other is request) for other in self._listed[max(at - 2, 0) :][:6])
        self._inbox.update(Text(" ").join(tabs))
