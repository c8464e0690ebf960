"""A study of composite images for training, with real recordings for validation and testing."""

from pathlib import Path

import pandas as pd

from chimpbench.compositing.copy_paste import CopyPasteCompositor
from chimpbench.console import track_progress
from chimpbench.files import write_atomically
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import SOURCE_DIGESTS_COLUMN

IMAGE_DIRECTORY = "pictures"


def write_composite_images(compositor: CopyPasteCompositor, image_count: int, directory: Path) -> Study:
    """Write `image_count` images under `directory`, and return their study, whose tables are not saved."""
    recordings = []
    boxes = []
    for image_index in track_progress(range(image_count), "Composing"):
        image, box_rows, source_digests = compositor.composite_image(image_index)
        file = f"{IMAGE_DIRECTORY}/{image_index + 1:06d}.jpg"
        with write_atomically(directory / file) as partial_path:
            image.save(partial_path, "JPEG", quality=92)
        recordings.append(
            {"file": file, "split": "train", SOURCE_DIGESTS_COLUMN: " ".join(sorted(source_digests))}
        )
        boxes += [{"file": file} | row for row in box_rows]
    return Study(directory, pd.DataFrame(recordings), boxes=pd.DataFrame(boxes))


def list_source_digests(composites: Study) -> set[str]:
    """Return the digests of the recordings from which the images of `composites` were made."""
    return set(" ".join(composites.recordings[SOURCE_DIGESTS_COLUMN]).split())


def append_real_recordings(composites: Study, real_study: Study, split_assignments: pd.Series) -> Study:
    """Return `composites`, followed by the recordings in `split_assignments` with their absolute paths."""
    real_study = real_study.select_files(split_assignments.index)
    split_names = real_study.recordings["file"].map(split_assignments)
    real_study.recordings = real_study.recordings.assign(split=split_names)
    composite_tables = composites.get_tables() | {"reviewed": composites.recordings[["file"]]}
    tables = {
        name: pd.concat([composite_tables.get(name), real_table], ignore_index=True)
        for name, real_table in real_study.resolve_paths().get_tables().items()
    }
    study_metadata = {key: value for key, value in real_study.info.items() if key != "prediction"}
    return Study(composites.root, **tables, info=study_metadata)
