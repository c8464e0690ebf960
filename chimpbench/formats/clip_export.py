"""Exporting each detection as a media file, in a directory for its class."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile

from chimpbench.config.constraints import Channel
from chimpbench.console import log_warning, track_progress
from chimpbench.errors import InputError, MediaError
from chimpbench.files import hash_json, sanitize_stem, translate_read_errors, write_atomically
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.exporting import ExportResult, reject_media_directory
from chimpbench.formats.name_escaping import escape_file_name
from chimpbench.formats.publishing import create_staging_directory, publish_files
from chimpbench.media.audio_excerpts import read_excerpt
from chimpbench.media.clips import write_video_clip
from chimpbench.media.container import AUDIO_SUFFIXES, is_still, probe_media
from chimpbench.study.csv_io import write_csv
from chimpbench.study.detections import get_model_metadata
from chimpbench.study.tables import Study

INDEX_FILE = "clips.csv"
MAX_CLIP_SECONDS = 600.0
MIN_CLIP_SECONDS = 0.1
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "18"}


def export_clips(
    study: Study,
    detections: pd.DataFrame,
    output_directory: Path,
    margin_seconds: float,
    max_count: int | None,
) -> ExportResult:
    """Write `clips.csv` and then the clips that are not there yet. `max_count` is of each class."""
    if detections.empty:
        raise InputError(f"{study.root} has no detection to export.")
    if max_count:
        detections = (
            detections.sort_values("score", ascending=False, kind="stable").groupby("label").head(max_count)
        )
    reject_media_directory(output_directory, map(study.path, set(detections["file"])))
    diagnostics = Diagnostics()
    table = _plan_clips(detections.sort_values(["file", "start"], kind="stable"), margin_seconds, diagnostics)
    with create_staging_directory(output_directory) as staging_directory:
        write_csv(staging_directory / INDEX_FILE, table)
        paths = publish_files(staging_directory, output_directory, (), hint="Choose another out=.")
    channel: Channel = get_model_metadata(study).get("channel") or "mix"
    failed: dict[str, str] = {}
    clips = table[["clip", "file", "clip_start", "clip_end"]].drop_duplicates("clip").to_numpy()
    for name, file, start, end in track_progress(clips, "Cutting clips"):
        clip_path = output_directory / name
        try:
            if not clip_path.exists():
                with translate_read_errors(study.path(file)):
                    _write_clip(study.path(file), start, end, clip_path, channel)
            paths.append(clip_path)
        except MediaError as error:
            if file not in failed:
                log_warning(f"{study.path(file)}: {error}")
            failed[file] = str(error)
    return ExportResult(paths, diagnostics, failed)


def _plan_clips(detections: pd.DataFrame, margin_seconds: float, diagnostics: Diagnostics) -> pd.DataFrame:
    """Return `detections` after the `clip` name, with the `clip_start` and `clip_end` in the recording."""
    starts = (detections["start"] - margin_seconds).clip(lower=0.0).round(6)
    ends = (detections["end"] + margin_seconds).clip(lower=starts + MIN_CLIP_SECONDS)
    if (is_long := ends - starts > MAX_CLIP_SECONDS).any():
        location = detections.loc[is_long, "file"].iloc[0]
        diagnostics.add_warning(f"a clip was cut at {MAX_CLIP_SECONDS:g} s", location, int(is_long.sum()))
    ends = ends.clip(upper=starts + MAX_CLIP_SECONDS).round(6)
    names = list(map(_format_clip_name, detections["file"], detections["label"], starts, ends))
    table = detections.loc[:, detections.ne("").any() & detections.notna().any()].drop(columns="offscreen")
    table = table.assign(clip=names, clip_start=starts, clip_end=ends)
    return table[["clip", *table.columns.drop("clip")]]


def _format_clip_name(file: str, label: str, start: float, end: float) -> str:
    path = Path(file)
    stem = (
        f"{escape_file_name(label)}/{sanitize_stem(path)}-{hash_json(file)[:6]}"  # cameras reuse file names
    )
    if is_still(path):
        return stem + path.suffix
    return f"{stem}_{start:.3f}-{end:.3f}{'.wav' if path.suffix.lower() in AUDIO_SUFFIXES else '.mp4'}"


def _write_clip(path: Path, start: float, end: float, clip_path: Path, channel: Channel) -> None:
    media_info = probe_media(path)
    if is_still(path):
        with write_atomically(clip_path) as partial_path:
            shutil.copyfile(path, partial_path)
        return
    if start >= media_info.duration:
        raise MediaError(f"ends at {media_info.duration:g} s, before a detection")
    end = min(end, media_info.duration)
    if clip_path.suffix == ".mp4":
        write_video_clip(path, (start, end), clip_path, ENCODER_OPTIONS, channel)
        return
    if not media_info.channels:
        raise MediaError("has no sound track")
    samples, sample_rate = read_excerpt(path, start, end, channel)
    integers = (samples * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    is_lossless = np.array_equal(integers / np.float32(2**15), samples)
    with write_atomically(clip_path) as partial_path:
        wavfile.write(partial_path, sample_rate, integers if is_lossless else samples)
