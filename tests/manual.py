"""The manual's pages as tests see them: code blocks, command lines, links and headings."""

import re
import shlex
from functools import cache

from markdown_it import MarkdownIt
from support import ROOT

README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _inlines(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page, *languages):
    kinds = ("fence", "code_block")
    return [token.content for token in _tokens(page) if token.type in kinds and token.info in languages]


def spans(page):
    return [token.content for token in _inlines(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in _inlines(page))
    return [target for target in targets if target and not re.match(r"[a-z]+:", target)]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _tokens(page)
    titles = (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(child.content for child in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def _steps(block):
    return [tuple(step.split("\n", 1)) for step in re.split(r"(?m)^\$ ", block)[1:]]


def transcript(page):
    """Each command of the `console` blocks, with the output that the page shows for it."""
    return [step for block in blocks(page, "console") for step in _steps(block)]


def command_lines(page):
    """The words after `timeloom` in each command of the page's shell blocks, in the page's order."""
    scripts = (
        "\n".join(command for command, _ in _steps(block)) or block
        for block in blocks(page, "", "sh", "console")
    )
    lines = (line for script in scripts for line in script.replace("\\\n", " ").splitlines())
    for line in filter(re.compile(r"(^|[\s(])timeloom ").search, lines):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        for start in (index + 1 for index, word in enumerate(words) if word == "timeloom"):
            ends = (end for end in range(start, len(words)) if re.fullmatch(r"[|&;<>()]+", words[end]))
            yield words[start : next(ends, None)]
