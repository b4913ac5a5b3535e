import gc

import pytest

import memx


@pytest.fixture
def own_budget():
    """Starts without earlier tests' models, and leaves the default budget behind."""
    gc.collect()
    yield
    memx.set_budget("auto")
