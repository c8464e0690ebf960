"""Writing annotated copies of a study's videos and images."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from chimpbench.console import track_progress
from chimpbench.errors import InputError, MediaError, format_values
from chimpbench.files import hash_json, write_atomically
from chimpbench.media.audio import stream_audio
from chimpbench.media.container import AUDIO_SUFFIXES, is_still, probe_media
from chimpbench.media.mp4 import PREVIEW_ENCODER_OPTIONS, write_mp4
from chimpbench.media.video import read_frames
from chimpbench.report.overlay import Overlay
from chimpbench.study.tables import Study

SAMPLE_RATE = 48_000


def select_visual_files(study: Study, path_suffixes: Sequence[str]) -> list[str]:
    """Return the videos and images whose paths end with any of `path_suffixes`, or all annotated ones."""
    visual_files = [file for file in study.files if Path(file).suffix.lower() not in AUDIO_SUFFIXES]
    matches = {
        suffix: [file for file in visual_files if f"/{file}".endswith(f"/{suffix}")]
        for suffix in path_suffixes
    }
    if unmatched := [suffix for suffix, files in matches.items() if not files]:
        raise InputError(f"files: {study.root} has no video or image {format_values(unmatched)}.")
    selected = set().union(*matches.values()) or {*study.summarize_boxes()["file"], *study.events["file"]}
    files = [file for file in visual_files if file in selected]
    if not files:
        raise InputError(f"{study.root} has no video or image with boxes or events.")
    return files


def make_output_stems(files: Sequence[str]) -> dict[str, str]:
    """Return each file's stem, with a hash of its path if another file has the same stem."""
    stems = {file: Path(file).stem for file in files}
    stem_counts = Counter(stem.casefold() for stem in stems.values())
    return {
        file: stem if stem_counts[stem.casefold()] == 1 else f"{stem}-{hash_json(file)[:8]}"
        for file, stem in stems.items()
    }


def render_recording(
    study: Study, file: str, parts: dict[str, str], max_width: int, min_score: float, stem: Path
) -> Path:
    """Write `file` with its overlay to `stem` plus .jpg or .mp4, unless that exists, and return the path."""
    path = study.path(file)
    if not path.is_file():
        raise MediaError("no such file")
    output_path = stem.with_name(stem.name + (".jpg" if is_still(path) else ".mp4"))
    if output_path.exists() and output_path.stat().st_size:
        return output_path
    study = study.select_files([file])
    # A row with no score is a manual annotation, and is drawn.
    study.events = study.events[~(study.events["score"] < min_score)]
    study.boxes = study.boxes[~(study.boxes["score"] < min_score) | study.boxes["track"].ne("")]
    overlay = Overlay(study, parts, max_width)
    images = overlay.draw_frames(track_progress(read_frames(path), path.name))
    if is_still(path):
        _, image = next(images)
        with write_atomically(output_path) as partial_path:
            image.save(partial_path, "JPEG", quality=90)
    else:
        audio = stream_audio(path, SAMPLE_RATE) if probe_media(path).channels else None
        write_mp4(output_path, images, audio, SAMPLE_RATE, PREVIEW_ENCODER_OPTIONS)
    return output_path
