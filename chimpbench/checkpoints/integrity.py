"""Detecting corruption of a checkpoint file, without importing PyTorch."""

import zipfile
from pathlib import Path


def is_damaged(path: Path) -> bool:
    """Return whether `path` is a file that is not a zip archive, or that fails one of its CRC-32 checks.

    `torch.save` writes a checksum for every tensor, but `torch.load` does not verify them.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is not None
        except Exception:  # zipfile raises many unrelated types for a corrupt header
            return True
