"""Finds the simple commands in a command line, and says whether it has found them all.

The grammar reads some text otherwise than bash does, such as a backslash before a line break or
backticks in a here-document. So only known kinds of node count as understood, and the text of
each word and of the space between words is checked as well.
"""

import itertools
import re
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Word: TypeAlias = str | None
"""A word without its quotes. None stands for whatever an expansion or a glob will give."""

_LONGEST = 100_000
_PLAIN = {
    *("program", "list", "pipeline", "subshell", "command_name", "do_group"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "process_substitution"),
    *("variable_assignments", "concatenation", "herestring_redirect"),
}
_TOKENS = {
    kind: re.compile(pattern, re.DOTALL)
    for kind, pattern in {
        "word": r"(?:[^\s\\$`'\"|&;<>()]|\\[^\n])+",
        "string_content": r"(?:[^\\$`\"]|\\[^\n]|\$(?![\w({\[@*#?$!\\-]))*",
        "raw_string": r"'[^']*'",
        "number": r"-?\w+",
        "simple_expansion": r"\$(\w+|[?$@*#])",
        "expansion": r"\$\{\w+\}",
        "variable_name": r"\w+",
        "file_descriptor": r"\d+",
        "comment": r"#[^\n]*",
        "heredoc_start": r"\w+|'\w+'|\"\w+\"",
        "heredoc_body": r".*",
        "heredoc_end": r"\w+",
    }.items()
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_BLANKS = re.compile(rb"(?:[ \t](?:\\\n)?)*")
_LINES = re.compile(rb"(?:[ \t](?:\\\n)?|\n)*")
_EXPANDS = re.compile(r"[*?\[]|\{(?!\})")
_HARMLESS_REDIRECT = re.compile(r"\d*(?:[<>]& ?[\d-]|(?:&?>>?|<) ?/dev/null)")


@dataclass(frozen=True)
class Command:
    words: tuple[Word, ...]
    assignments: tuple[Word, ...] = ()
    """The `NAME=value` words before the program."""


@dataclass
class Script:
    commands: list[Command] = field(default_factory=list)
    writes: bool = False
    """It redirects to a file, or sets a variable that may change what later commands do."""
    is_understood: bool = True
    """If not, it may run more than `commands`."""


def parse(line: str) -> Script:
    """What `line` would do. Nothing is run or expanded."""
    if len(line) > _LONGEST:
        return Script(is_understood=False)
    source = line.encode(errors="replace")
    root = Parser(_bash()).parse(source).root_node
    around = source[: root.start_byte], source[root.end_byte :]
    is_clean = not (root.has_error or _CONTROL.search(line)) and all(map(_LINES.fullmatch, around))
    script, nodes = Script(is_understood=is_clean), [root]
    while nodes:
        node = nodes.pop()
        script.is_understood &= _is_known(node, source)
        script.writes |= _writes(node)
        if node.type == "command":
            script.commands.append(_command(node))
        if node.type not in ("simple_expansion", "heredoc_body"):
            nodes += reversed(node.named_children)
    return script


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _is_known(node: Node, source: bytes) -> bool:
    text = _text(node)
    if node.type == "comment" and source[: node.start_byte][-1:] not in b" \t\n":
        return False
    if token := _TOKENS.get(node.type):
        return bool(token.fullmatch(text))
    last = node.children[-1].end_byte if node.children else node.start_byte
    if not _LINES.fullmatch(source[last : node.end_byte]):
        return False
    pairs = itertools.pairwise(node.children)
    gaps = [source[left.end_byte : right.start_byte] for left, right in pairs]
    match node.type:
        case "command" | "negated_command":
            return all(gap and _BLANKS.fullmatch(gap) for gap in gaps)
        case "redirected_statement" | "file_redirect":
            # The grammar takes the arguments that follow a redirection for more of its targets.
            is_single = len(node.children_by_field_name("destination")) < 2
            return is_single and all(map(_BLANKS.fullmatch, gaps))
        case "variable_assignment":
            return not any(gaps)
        case "heredoc_redirect":
            return _is_plain_heredoc(node, source)
        case "command_substitution":
            is_known = text.startswith("$(") or not re.search(r"[\\`'\"#]", text[1:-1])
            is_known &= not text.startswith("$((")
        case "compound_statement" | "for_statement":
            is_known = node.children[0].type in ("{", "for")
        case "string":
            is_known = "\\\n" not in text
        case kind:
            is_known = kind in _PLAIN
    return is_known and all(map(_LINES.fullmatch, gaps))


def _is_plain_heredoc(node: Node, source: bytes) -> bool:
    """Whether it ends where bash would end it, and nothing in it is expanded."""
    start = next((child for child in node.children if child.type == "heredoc_start"), None)
    if start is None or node.child_by_field_name("argument"):
        return False
    opening, _, rest = source[start.end_byte :].partition(b"\n")
    name = _text(start).strip("'\"").encode()
    body, found, after = (b"\n" + rest + b"\n").partition(b"\n" + name + b"\n")
    is_literal = _text(start)[0] in "'\"" or not re.search(rb"[$`\\]", body)
    is_one_line = not re.search(rb"[\\'\"`(<#]|[|&]\s*$", opening)
    ends_alike = bool(found) and node.end_byte == len(source) - len(after)
    return is_literal and is_one_line and ends_alike and node.children[0].type == "<<"


def _writes(node: Node) -> bool:
    match node.type:
        case "file_redirect" if not _HARMLESS_REDIRECT.fullmatch(_text(node)):
            # Bash opens a connection for a name under /dev/tcp.
            source = _word(node.children[-1]) if node.children[0].type == "<" else None
            return source is None or source.startswith("/dev/")
        case "variable_assignment":
            return not (node.parent and node.parent.type == "command")
        case "for_statement":
            return not _text(node.children[1]).islower()
    return False


def _command(node: Node) -> Command:
    name = node.child_by_field_name("name")
    words = [*(name.children if name else ()), *node.children_by_field_name("argument")]
    assignments = [child for child in node.children if child.type == "variable_assignment"]
    return Command(tuple(map(_word, words)), tuple(map(_word, assignments)))


def _word(node: Node) -> Word:
    text = _text(node)
    match node.type:
        case "word" | "number" | "variable_name" | "=" | "==":
            return None if _EXPANDS.search(re.sub(r"\\.", "", text)) else _unescaped(text, ".")
        case "raw_string":
            return text[1:-1]
        case "string" if all(part.type == "string_content" for part in node.named_children):
            return _unescaped(text[1:-1], r'[$`"\\]')
        case "concatenation" | "variable_assignment":
            parts = [_word(part) for part in node.children]
            return text if text == "{}" else None if None in parts else "".join(map(str, parts))
    return None


def _unescaped(text: str, escapable: str) -> str:
    return re.sub(rf"\\({escapable})", r"\1", text)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
