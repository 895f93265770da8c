"""The app's two themes, each with the sixteen terminal colours that its text is drawn in."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


def _theme(name: str, ground: str, colours: str) -> tuple[Theme, TerminalTheme]:
    background, surface, panel, muted, foreground = ground.split()
    red, green, yellow, blue, magenta, _ = hues = colours.split()
    theme = Theme(
        name=f"victor-{name}",
        dark=name == "dark",
        primary=blue,
        secondary=magenta,
        accent=yellow,
        warning=yellow,
        error=red,
        success=green,
        foreground=foreground,
        background=background,
        surface=surface,
        panel=panel,
        variables={
            "footer-background": surface,
            "footer-key-foreground": blue,
            "scrollbar": panel,
            "scrollbar-background": background,
        },
    )
    back, fore, grey, *rgb = (Color.parse(c).rgb for c in (background, foreground, muted, *hues))
    return theme, TerminalTheme(back, fore, [back, *rgb, fore], [grey, *rgb, fore])


DARK, DARK_TEXT = _theme(
    "dark",
    "#12151c #1b202b #2b3242 #8790a3 #dde2ec",
    "#f47c88 #86d19a #ecc06c #74aef7 #c39cf2 #6fcfdc",
)
LIGHT, LIGHT_TEXT = _theme(
    "light",
    "#fcfcfa #eff0f2 #d9dde4 #646c7c #222833",
    "#bf2a3d #1d7a3e #946000 #1e5fc4 #7c42bd #0b7285",
)
