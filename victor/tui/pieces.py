"""A lane's entries as pieces to draw. Equal pieces look the same, so each is drawn once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from victor.streaming import wording
from victor.streaming.entries import Entry, Message, Note, Request, Task, ToolUse, Turn
from victor.streaming.lane import Lane
from victor.streaming.visible import visible
from victor.text import shorten
from victor.tui import look
from victor.tui.look import MUTED
from victor.tui.prose import Prose, blocks

_WIDEST_TABLE = 68
_DIFF_LINES = 12
_PLAN_ORDER = {"running": 0, "failed": 0, "done": 2, "dropped": 2}


@dataclass(frozen=True, slots=True)
class Aside:
    """Plain text that hangs from a sign: all of it, or its first `lines`."""

    sign: str
    text: str
    style: str = MUTED
    lines: int | None = None
    sign_style: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        indent = cell_len(self.sign)
        width = max(options.max_width - indent, 2)
        text = self.text if self.lines is None else self.text[: (self.lines + 1) * width]
        lines = [part for line in visible(text).split("\n") for part in _wrap(line, width, console)]
        shown = lines[: self.lines]
        if len(shown) < len(lines) or text != self.text:
            shown[-1] = look.fit(Text(f"{shown[-1].rstrip()} …"), width).plain
        sign = Segment(self.sign, console.get_style(self.sign_style or self.style or MUTED))
        margin, style, end = Segment(" " * indent), console.get_style(self.style), Segment.line()
        for index, line in enumerate(shown):
            yield from (margin if index else sign, Segment(line, style), end)


def _wrap(line: str, width: int, console: Console) -> list[str]:
    """Most lines fit, and Rich is slow to find that out."""
    if cell_len(line := line.expandtabs()) <= width:
        return [line]
    return [part.plain for part in Text(line).wrap(console, width, overflow="fold")]


@dataclass(frozen=True, slots=True)
class Step:
    """One line: a state's sign, a name, what there is room for of `detail`, and `end`."""

    state: str
    name: str
    detail: str = ""
    end: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        mark, colour = look.sign(self.state)
        name, detail = look.line(self.name, f"bold {colour}"), look.line(self.detail, MUTED)
        left = Text.assemble((mark, colour), " ", name, " ", detail)
        yield look.spread(left, look.line(self.end, colour), options.max_width)


@dataclass(frozen=True, slots=True)
class Gap:
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment.line()


def prose(text: str) -> list[RenderableType]:
    pieces: list[RenderableType] = [p for block in blocks(text) for p in (Gap(), Prose(block))]
    return pieces[1:]


def diff(text: str, margin: str = "") -> list[RenderableType]:
    """A long line wraps beside its sign, so that its rest cannot pass for a line of its own."""
    return [
        Aside(margin + visible(line[:1], one_line=True), line[1:], wording.diff_style(line))
        for line in text.removesuffix("\n").split("\n")
    ]


def cards(
    title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]
) -> Iterator[RenderableType]:
    """A table if it is narrow. Otherwise a card for each row: sentences make poor columns."""
    yield Aside("", title, "bold underline cyan")
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]
    if sum(widths) + 2 * len(widths) <= _WIDEST_TABLE:
        for row in (columns, *rows):
            line = "  ".join(map(str.ljust, row, widths))
            yield Aside("", visible(line.rstrip(), one_line=True), MUTED if row is columns else "")
        yield Gap()
        return
    width = max(map(len, columns))
    for row in rows:
        for index, (column, cell) in enumerate(zip(columns, row, strict=True)):
            if cell:
                yield Aside(f"{visible(column):{width}}  ", cell, "" if index else "bold")
        yield Gap()


def plan(tasks: Mapping[str, Task]) -> list[RenderableType]:
    """A line for each task, with those that are under way or in trouble first."""
    rows = sorted(wording.plan_rows(tasks), key=lambda row: _PLAN_ORDER.get(row[1], 1))
    name_width, owner_width = (max((len(row[n]) for row in rows), default=0) for n in (0, 2))
    return [
        Step(
            # A task waits for other tasks, so it does not get the sign that calls for a person.
            "idle" if status == "waiting" else status,
            name.ljust(name_width),
            f" {owner:{owner_width}}  {look.flat(text)}",
            f"waits for {shorten(waits, 30)}" if waits and status == "waiting" else status,
        )
        for name, status, owner, waits, text in rows
    ]


def unread(messages: Sequence[Message]) -> list[RenderableType]:
    return [
        Step(
            "waiting" if message.state == "sent" else "failed",
            f"you ▸ {message.to}".rstrip(),
            look.flat(message.text[:400]),
            "not read yet" if message.state == "sent" else "came too late",
        )
        for message in messages
    ]


def newest_first(lane: Lane, *, full: bool) -> Iterator[RenderableType]:
    """Lazy, so that a view of the end of a long lane does not pay for its beginning."""
    later: Entry | None = None
    for entry in reversed(lane.entries):
        if pieces := _pieces(entry, full):
            if later and not (_is_step(entry) and _is_step(later)):
                yield Gap()
            yield from reversed(pieces)
            later = entry
    if dropped := lane.count - len(lane.entries):
        yield Aside("… ", f"{dropped} earlier entries are in the journal: see `victor show`.")


def last_line(lane: Lane) -> Text:
    """What a member is doing, or how a team stands."""
    if lane.progress:
        return look.gist(lane.progress.get("text", ""), "cyan")
    if lane.waiting:
        return look.gist(lane.waiting, "yellow")
    for entry in reversed(lane.entries):
        match entry:
            case Turn() if text := str(entry.text)[-400:].strip():
                return look.line(text.rpartition("\n")[2].lstrip("#>- ").replace("**", ""))
            case Turn() if not entry.done:
                return look.gist(entry.error or "thinking…", f"italic {MUTED}")
            case ToolUse():
                return look.line(f"{entry.name} {wording.subject(entry.args)}", MUTED)
            case Message():
                return look.gist(f"you ▸ {entry.text}", "yellow")
            case Request() if not entry.answer:
                return look.line(f"{entry.name} needs your answer", "yellow")
            case Note(kind="accepted" | "not_accepted"):
                return look.gist(f"{entry.data['label']} {entry.text}", look.sign(entry.kind)[1])
            case Note():
                return look.gist(entry.text, "red" if entry.kind == "error" else MUTED)
    return Text()


def _is_step(entry: Entry) -> bool:
    return isinstance(entry, ToolUse | Request)


def _pieces(entry: Entry, full: bool) -> list[RenderableType]:
    match entry:
        case Turn():
            return _turn(entry, full)
        case ToolUse():
            return _tool_use(entry, full)
        case Request(answer=""):
            return [Step("waiting", entry.name, wording.subject(entry.args), "needs you")]
        case Request():
            return [Aside("◇ ", f"{entry.name}: {wording.decision(entry.answer)}")]
        case Message():
            return [Aside("you ▸ ", entry.text, "yellow", sign_style="bold yellow")]
        case Note(kind="result"):
            return prose(entry.text)
        case Note(kind="accepted" | "not_accepted"):
            return [Step(entry.kind, entry.data["label"]), *prose(entry.text)]
        case Note(kind="error"):
            return [Aside("✗ ", entry.text, "red")]
        case Note(kind="brief"):
            return [Aside("» ", entry.text, f"italic {MUTED}", None if full else 2)]
        case Note():
            return [Aside("• ", entry.text or wording.arguments(entry.data), "cyan")]


def _turn(turn: Turn, full: bool) -> list[RenderableType]:
    pieces: list[RenderableType] = []
    if thinking := str(turn.thinking):
        pieces.append(Aside("▾ " if full else "▸ ", f"thinking · {len(thinking.split())} words"))
        if full:
            pieces += (Aside("  ", part.strip(), f"italic {MUTED}") for part in blocks(thinking))
    if turn.waiting:
        pieces.append(Aside("… ", turn.waiting, "yellow"))
    elif turn.error:
        pieces.append(Aside("✗ ", turn.error, "red", None if full else 2))
    elif turn.attempt > 1:
        pieces.append(Aside("↻ ", f"attempt {turn.attempt}"))
    pieces += prose(str(turn.text))
    return pieces or [Aside("", "…")] * (not turn.done)


def _tool_use(use: ToolUse, full: bool) -> list[RenderableType]:
    is_ok, about = use.status == "ok", wording.subject(use.args)
    end = look.took(use.seconds) if is_ok else use.label or use.status
    end = f"sandbox · {end}" if use.is_sandboxed else end
    pieces: list[RenderableType] = [Step(use.status, use.name, "" if full else about, end)]
    change = wording.edit_diff(use.args)
    if full and use.args:
        pieces.append(Aside("  ", wording.in_full(use.args), ""))
    if change and (full or is_ok):
        lines = change.split("\n")
        shown = lines if full else lines[:_DIFF_LINES]
        pieces += diff("\n".join(shown), "  ")
        if more := len(lines) - len(shown):
            pieces.append(Aside("  … ", f"{more} more lines"))
    elif use.result and not full and not (use.free and is_ok):
        first, *rest = wording.preview(use, use.result).split("\n")
        # A lone line is often the reason for a failure, and may wrap.
        pieces.append(Aside("  └ ", first, lines=1 if is_ok or rest else None))
        pieces += (Aside("    ", line, lines=1) for line in rest)
    if use.result and full:
        pieces.append(Aside("  └ ", use.result))
    return pieces
