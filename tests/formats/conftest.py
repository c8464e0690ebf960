import pytest

from tests.helpers.import_harness import ImportHarness


@pytest.fixture
def import_harness(tmp_path):
    return ImportHarness(tmp_path)
