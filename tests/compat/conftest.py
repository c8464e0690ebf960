import tarfile
from pathlib import Path

import pytest

ARCHIVE_DIRECTORY = Path(__file__).parent / "format1"


@pytest.fixture(scope="session")
def format1_directory(tmp_path_factory):
    """The files that `generate_format1.py` wrote. Each test changes only the run that it continues."""
    directory = tmp_path_factory.mktemp("format1")
    for path in ARCHIVE_DIRECTORY.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def _enter_format1_directory(format1_directory, monkeypatch):
    monkeypatch.chdir(format1_directory)
