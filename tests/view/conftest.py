import pytest

from tests.support.browser import chromium, profile


@pytest.fixture(scope="module")
def program():
    with chromium() as running:
        yield running


@pytest.fixture
def browser(program):
    with profile(program) as context:
        yield context
