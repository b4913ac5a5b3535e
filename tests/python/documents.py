"""The examples and links of the Markdown pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def examples(page, language):
    blocks = _BLOCK.findall((ROOT / page).read_text("utf-8"))
    return [code for name, code in blocks if name == language]


def _prose(path):
    return _BLOCK.sub("", path.read_text("utf-8"))


def _anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", _prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    """The relative links of a page that lead to no file, or to no heading in it."""
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", _prose(path)):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(link)
    return broken
