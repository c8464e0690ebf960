"""A temporary directory of annotations and media, and helpers that import it and inspect the result."""

import json
import wave
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.errors import InputError
from chimpbench.study.tables import Study
from tests.helpers.video import make_grey_image, write_video

RAVEN = "Selection→View→Channel→Begin Time (s)→End Time (s)"


class ImportHarness:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.annotations = root / "annotations"
        self.media = root / "media"
        self._study_indices = count()

    def write(self, name: str, content: object, encoding: str = "utf-8") -> Path:
        """Write an annotation file: bytes verbatim, text with → as a tab, and other values as JSON."""
        path = _create_parent_directories(self.annotations / name)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(text if isinstance(text, bytes) else text.replace("→", "\t").encode(encoding))
        return path

    def write_audio(self, name: str, seconds: float = 60) -> Path:
        path = _create_parent_directories(self.media / name)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 1, 1000, 0, "NONE", ""))
            file.writeframes(b"\x80" * round(1000 * seconds))
        return path

    def write_image(self, name: str, size: tuple[int, int] = (200, 100), **save_options) -> Path:
        path = _create_parent_directories(self.media / name)
        Image.new("RGB", size).save(path, **save_options)
        return path

    def write_video(self, name: str, frames: int = 50, **video_options) -> Path:
        """Write a 160x120 video, at 25 frames per second unless `video_options` override it."""
        return write_video(
            _create_parent_directories(self.media / name), [make_grey_image(0)] * frames, **video_options
        )

    def run(self, *overrides: str, **keywords):
        """Run `import_annotations` into a new study, with media= if the media directory exists."""
        defaults = {"annotations": self.annotations, "out": self.root / f"study{next(self._study_indices)}"}
        if self.media.exists():
            defaults["media"] = self.media
        return chimpbench.import_annotations(*overrides, **(defaults | keywords))

    def load_study(self, *overrides: str, **keywords) -> Study:
        """Call `run`, and return the study as loaded from disk."""
        return Study.load(self.run(*overrides, **keywords).study.root)

    def get_error_message(self, *overrides: str, **keywords) -> str:
        """Call `run`, and return the message of the `InputError` that it must raise."""
        with pytest.raises(InputError) as exception_info:
            self.run(*overrides, **keywords)
        return str(exception_info.value)


def get_rows(table: pd.DataFrame, columns: str) -> list[tuple]:
    """Return the space-separated `columns` as tuples, with `file` as a base name and NaN as None."""
    table = table.assign(file=table["file"].map(lambda file: Path(file).name))
    cells = table[columns.split()].astype(object).itertuples(index=False)
    return [tuple(None if cell != cell else cell for cell in row) for row in cells]


def get_events(study: Study, extra_columns: str = "") -> list[tuple]:
    return get_rows(study.events, f"file start end label {extra_columns}")


def get_boxes(study: Study, extra_columns: str = "") -> list[tuple]:
    return get_rows(study.boxes, f"label x1 y1 x2 y2 {extra_columns}")


def get_reviewed(study: Study, extra_columns: str = "") -> list[tuple]:
    return get_rows(study.reviewed, f"file start end label {extra_columns}")


def count_warnings(result, substring: str) -> int:
    return sum(
        occurrence_count
        for text, occurrence_count in result.diagnostics.warnings.items()
        if substring in text
    )


def count_skipped(result, substring: str = "") -> int:
    return sum(substring in row.reason for row in result.diagnostics.skipped)


def read_directory(directory: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def _create_parent_directories(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
