"""How often copies are missed, and which recordings of a study are matched. See README.md."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.media.audio import stream_audio
from chimpbench.media.container import is_still, probe_media
from chimpbench.media.fingerprint_matching import is_copy
from chimpbench.media.fingerprints import compute_fingerprint
from chimpbench.media.image import read_image
from chimpbench.media.video import read_frames
from chimpbench.study.leakage import StudyContents
from chimpbench.study.tables import Study
from tests.helpers.audio import write_audio
from tests.helpers.video import write_video


def write_copies(path: Path, directory: Path) -> Iterator[Path]:
    """Yield re-encoded copies of `path`, each named after its encoding. Those of a video have no audio."""
    if is_still(path):
        image = read_image(path)
        image.save(directory / "quality-50.jpg", quality=50)
        image.resize((image.width * 3 // 5, image.height * 3 // 5)).save(directory / "rescaled.jpg")
        yield from (directory / "quality-50.jpg", directory / "rescaled.jpg")
    elif probe_media(path).has_video:
        frames = [np.array(frame.image.resize((112, 112)).convert("RGB")) for frame in read_frames(path)]
        yield write_video(directory / "rescaled-crf-28.mkv", frames, options={"crf": "28"})
    else:
        samples = np.nan_to_num(np.concatenate(list(stream_audio(path, 24_000))))
        for name in ("resampled.wav", "lossy.mp3", "lossy.m4a", "lossy.opus"):
            yield write_audio(directory / name, samples, 24_000)


def main() -> None:
    """Print the matches within each study, and how many re-encoded copies are found."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="+")
    parser.add_argument("--sample-size", type=int, default=10)
    parser.add_argument("--skip-matches", action="store_true")
    arguments = parser.parse_args()
    for root in arguments.studies:
        study = Study.load(root)
        if not arguments.skip_matches:
            print(
                root.name, len(study.files), "recordings; matched:", StudyContents(study, study.files).copies
            )
        rows = []
        for file in np.random.default_rng(0).permutation(study.files)[: arguments.sample_size]:
            original = compute_fingerprint(study.path(file))
            with tempfile.TemporaryDirectory() as directory:
                for path in write_copies(study.path(file), Path(directory)):
                    rows.append((path.name, is_copy(original, compute_fingerprint(path))))
        match_counts = (
            pd.DataFrame(rows, columns=["encoding", "matched"]).groupby("encoding")["matched"].sum()
        )
        print(root.name, f"copies found, of {arguments.sample_size}:", match_counts.to_dict(), flush=True)


if __name__ == "__main__":
    main()
