"""The manual's pages, and the fenced blocks and shell commands in them."""

import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


class Block(NamedTuple):
    line: int
    language: str
    code: str
    name: str | None
    """File name to save it under, if the preceding text ends in "`name.ext`:"."""


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def find_inline_tokens(page, token_type):
    """Return the page's inline tokens of one type, such as links or code spans."""
    return [
        child
        for token in parse_tokens(page)
        for child in token.children or ()
        if child.type == token_type
    ]


def iter_blocks(page):
    """Yield the code blocks of a page. An indented block has no language."""
    name = None
    for token in parse_tokens(page):
        if token.type == "inline":
            name = _find_file_name(token.children)
        elif token.type in ("fence", "code_block"):
            yield Block(token.map[0] + 1, token.info, token.content, name)
            name = None


def split_commands(code):
    """Yield the arguments of each shell command."""
    for line in code.replace("\\\n", " ").splitlines():
        runs = groupby(shlex.split(line, comments=True), lambda argument: argument == "&&")
        yield from (list(arguments) for is_separator, arguments in runs if not is_separator)


def _find_file_name(parts):
    if len(parts) > 1 and parts[-2].type == "code_inline" and parts[-1].content == ":":
        name = parts[-2].content
        return name if Path(name).suffix in (".toml", ".yaml", ".py", ".csv") else None
    return None
