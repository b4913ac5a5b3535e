"""Every fenced block of the documentation is run by a test, unless it is marked as `text`."""

import pytest
from documents import ROOT, count_examples

GUIDES, REFERENCE = "tests/python/test_guides.py", "tests/python/test_reference.py"
README, LLAMA_CPP = "tests/python/test_readme.py", "tests/run/test_llama_cpp.py"
# For each page, the files that run its examples, and how many each runs.
RUN_BY = {
    # A test cannot run the block that starts the tests.
    "README.md": {README: 1, LLAMA_CPP: 1, ".ci/run": 1},
    "docs/allocator.md": {REFERENCE: 1},
    "docs/c-api.md": {REFERENCE: 1},
    "docs/deployment.md": {GUIDES: 5},
    "docs/embedding.md": {GUIDES: 4},
    "docs/gpu-models.md": {GUIDES: 2},
    "docs/gpu.md": {REFERENCE: 2},
    # Through that module, by test_install.py and the tests of tests/install.
    "docs/install.md": {"tests/python/installing.py": 11},
    "docs/llama-cpp.md": {LLAMA_CPP: 3},
    "docs/memx-capsule.md": {README: 2},
    "docs/memx-run.md": {"tests/run/test_launcher.py": 1},
    "docs/memx-top.md": {REFERENCE: 1},
    "docs/models.md": {README: 2},
    "docs/multiply.md": {REFERENCE: 1},
    "docs/python-runtime.md": {REFERENCE: 1},
    "docs/pytorch.md": {GUIDES: 6},
    "docs/ram.md": {REFERENCE: 1},
    "docs/runtime-api.md": {REFERENCE: 1},
    "docs/settings.md": {REFERENCE: 1},
    "docs/start.md": {GUIDES: 5},
    "docs/workers.md": {"tests/run/test_workers.py": 2},
}
PAGES = {str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


@pytest.mark.parametrize("page", sorted(PAGES | RUN_BY.keys()))
def test_every_example_is_run(page):
    found, runners = count_examples(ROOT / page), RUN_BY.get(page, {})
    assert found.total() == sum(runners.values()), (
        f"{page} has the blocks {dict(found)}. Run each in a test and count it in RUN_BY, or mark "
        "it as text if it is output"
    )
    for runner in runners:
        source = (ROOT / runner).read_text("utf-8")
        assert page.removeprefix("docs/") in source or not runner.endswith(".py"), runner


def test_unlabelled_and_indented_blocks_count_but_output_does_not(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\na\n```\n\n```text\nb\n```\n\n```\nc\n```\n\n- d\n  ```sh\n  e\n  ```\n")
    assert count_examples(page) == {"sh": 2, "": 1}
