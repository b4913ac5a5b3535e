"""The examples and links of the Markdown pages."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def examples(page, language):
    blocks = _BLOCK.findall((ROOT / page).read_text("utf-8"))
    return [code for name, code in blocks if name == language]


def example(page, language, phrase):
    """The one example that contains the phrase."""
    found = [code for code in examples(page, language) if phrase in code]
    assert len(found) == 1, f"{page} has {len(found)} {language} examples with {phrase!r}"
    return found[0]


def run(*command, status=0, env=None, **options):
    """What it prints, or its errors if it is meant to fail. `env` adds to the environment."""
    variables = os.environ | (env or {})
    result = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout if status == 0 else result.stderr


def count_examples(path):
    """By language, also those that examples() cannot find. A `text` block is not an example."""
    fences = re.findall(r"^[ >]*(?:`{3,}|~{3,})(.*)", path.read_text("utf-8"), re.MULTILINE)
    return Counter(language for language in fences[::2] if language != "text")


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
