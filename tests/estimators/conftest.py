import pytest

from tests.estimators.problems import communities


@pytest.fixture
def data():
    return communities()
