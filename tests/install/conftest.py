import pytest
from documents import ROOT


@pytest.fixture(scope="session")
def wheel():
    found = list(ROOT.glob("build/dist/*.whl"))
    assert len(found) == 1, "./dev wheel makes the wheel, and ./dev test-wheel runs these tests"
    return found[0]
