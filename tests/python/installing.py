"""Runs the commands of docs/install.md as a user would, away from the checkout's own build."""

import os
import shutil
import subprocess

import pytest
from documents import ROOT, examples

PAGE = "docs/install.md"
# Git's variables, as set in a hook, would point its commands at the real repository.
_OURS = ("PYTHONPATH", "MEMX_LIBRARY", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def run(*command, cwd, check=True, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in _OURS}
    environment.update({name: str(value) for name, value in variables.items()})
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1800
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def example(language, words=""):
    """The page's one example that has those words."""
    (found,) = (code for code in examples(PAGE, language) if words in code)
    return found


def follow(words, **options):
    return run("sh", "-ec", example("sh", words), **options)


def copy_sources(folder):
    """As they are now, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the sources is not a git clone")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder
