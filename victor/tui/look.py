"""Words, signs and colours. Every state has a sign and a word, so none depends on colour.

Colours are the terminal's sixteen, which an app maps to its theme: nothing drawn here goes stale
when the theme changes.
"""

from rich.text import Text

from victor.journal.view import Usage
from victor.streaming import wording
from victor.streaming.visible import visible
from victor.text import shorten

MUTED = "bright_black"


def sign(state: str) -> tuple[str, str]:
    """A state's sign and colour, as `Text.assemble` takes them."""
    return wording.sign(state), wording.colour(state) or MUTED


def badge(state: str) -> Text:
    mark, colour = sign(state)
    return Text.assemble((f"{mark} {state.replace('_', ' ')}", colour))


def line(text: str, style: str = "", limit: int = 400) -> Text:
    """Untrusted text on one line."""
    return Text.assemble((visible(shorten(text, limit), one_line=True), style))


def gist(text: str, style: str = "") -> Text:
    """The beginning of untrusted prose, on one line."""
    return line(flat(text[:400]), style)


def flat(text: str) -> str:
    return " ".join(visible(text).split())


def fit(text: Text, width: int) -> Text:
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """One line with `right` at its end, and as much of `left` as fits."""
    return Text.assemble(fit(left, width - right.cell_len - 1), " ", right)


def dotted(*parts: Text | str) -> Text:
    return Text.assemble((" · ", MUTED)).join(Text.assemble(part) for part in parts if part)


def count(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.1f}k" if number >= 1e3 else f"{number:g}"


def money(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.1 else f"${amount:.3f}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(max(seconds, 0)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def took(seconds: float) -> str:
    if seconds >= 60:
        return duration(seconds)
    return f"{seconds:.1f}s" if seconds >= 0.1 else f"{max(seconds, 0) * 1000:.0f}ms"


def spent(usage: Usage) -> Text:
    parts = [f"{count(usage.tokens)} tok"] * bool(usage.tokens)
    parts += filter(None, [cached(usage), cost(usage)])
    return Text.assemble((" · ".join(parts), MUTED))


def cached(usage: Usage) -> str:
    return f"{usage.cached_share:.0%} cached" if usage.cache_read_tokens else ""


def cost(usage: Usage) -> str:
    """A question mark stands for the part that is unknown."""
    known = money(usage.cost) if usage.cost else ""
    return (f"{known}+?" if known else "$?") if usage.unpriced_calls else known


def formation(kind: str) -> Text:
    return line(kind, "magenta")
