"""Each video's tracking result on disk, so that an interrupted `track` resumes."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from chimpbench.files import hash_json, write_atomically
from chimpbench.tracking.linking import Links


@dataclass(frozen=True)
class SavedLinks:
    """A directory of `Links`. Those of another `run_digest` (of the config and boxes) are ignored."""

    directory: Path
    run_digest: str

    def load_links(self, file: str) -> Links | None:
        """Return the links of the video `file`, or None if they are missing or damaged."""
        try:
            with self._get_path(file).open("rb") as stream, np.load(stream) as arrays:
                return Links(**arrays)
        except (OSError, EOFError, ValueError, BadZipFile):
            return None

    def save_links(self, file: str, links: Links) -> None:
        with write_atomically(self._get_path(file)) as path, path.open("wb") as stream:
            np.savez(
                stream, track_numbers=links.track_numbers.astype(np.int32), column_values=links.column_values
            )

    def delete_all(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def _get_path(self, file: str) -> Path:
        return self.directory / f"{hash_json([self.run_digest, file])}.npz"
