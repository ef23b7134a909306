"""The project's Markdown pages, parsed."""

import re
from collections import Counter
from functools import cache

from markdown_it import MarkdownIt

from harness import REPOSITORY

README = REPOSITORY / "README.md"
DOCS = sorted((REPOSITORY / "docs").rglob("*.md"))
PAGES = sorted(REPOSITORY.glob("*.md")) + DOCS


@cache
def parse(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def examples(text):
    """The language and the text of each fenced block."""
    return [(token.info, token.content) for token in parse(text) if token.type == "fence"]


def inline(text, *types):
    return [child for token in parse(text) for child in token.children or () if child.type in types]


def links(text):
    """The targets of the links and images."""
    return [token.attrGet("href") or token.attrGet("src") for token in inline(text, "link_open", "image")]


def anchors(text):
    """The anchors that GitHub gives the headings."""
    tokens, seen, found = parse(text), Counter(), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            words = "".join(child.content for child in tokens[index + 1].children)
            name = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
            found.add(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return found


def tables(text):
    """Each table as a list of rows, the heading first. A row is a list of its cells' Markdown."""
    found, tokens = [], parse(text)
    for index, token in enumerate(tokens):
        if token.type == "table_open":
            found.append([])
        elif token.type == "tr_open":
            found[-1].append([])
        elif token.type in ("th_open", "td_open"):
            found[-1][-1].append(tokens[index + 1].content)
    return found
