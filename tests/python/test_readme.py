"""Runs the README's examples as they are written, and follows the documentation's links."""

import sys

import pytest
import torch
from documents import ROOT, broken_links, examples, run
from models import MIB, SMOLLM, folder_of, is_managed, logits_of, plain

import memx

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_python_example_gives_the_same_logits_inside_its_budget(own_budget):
    (example,) = examples("README.md", "python")
    expected, before, names = logits_of(plain(SMOLLM)), memx.stats(), {}
    exec(example, names)
    model = names["model"]
    assert all(map(is_managed, model.parameters()))
    assert torch.equal(logits_of(model), expected)
    after = memx.stats()
    assert after.used_bytes <= after.budget_bytes == 128 * MIB
    assert after.overdrafts == before.overdrafts
    assert round(sum(each.nbytes for each in model.parameters()) / MIB) == 257


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/memx-capsule.md", "docs/models.md"])
def test_the_examples_about_models_run_in_order(tmp_path, page):
    folder_of(SMOLLM)
    # The tests' environment borrows its packages from another, without their programs.
    hf = f'hf() {{ "{sys.executable}" -m huggingface_hub.cli.hf "$@"; }}\n'
    for code in examples(page, "sh"):
        run("bash", "-e", "-o", "pipefail", "-c", hf + code, cwd=tmp_path)
    assert (tmp_path / "smollm.memx").exists()
    for code in examples(page, "python"):
        printed = run(sys.executable, "-c", code, cwd=tmp_path)
        assert code.endswith(f"  # {printed}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    good = ["page.md", "#one-two", "page.md#one-two", "https://example.invalid/#none"]
    bad = ["absent.md", "#three", "page.md#comment"]
    links = " ".join(f"[text]({link})" for link in good + bad)
    page.write_text(f"# One, `two`\n\n```sh\n# comment\n```\n\n{links}\n")
    assert broken_links(page) == bad
