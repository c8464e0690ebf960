"""Write a copy of a study that is slowed down or sped up, over white noise at a field recorder's rate.

The noise fills all frequencies, so neither the sample rate nor an empty band reveals where the calls are.
"""

import argparse
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile
from scipy.signal import resample_poly

from chimpbench.media.audio import stream_audio
from chimpbench.study.tables import Study

SOURCE_RATE = 16_000
LEVEL_RECORDING_COUNT = 50
INT16_MAX = 2**15 - 1


def read_audio(path: Path) -> np.ndarray:
    """Return the recording as float32 [samples] at `SOURCE_RATE`."""
    return np.nan_to_num(np.concatenate(list(stream_audio(path, SOURCE_RATE))))


def shift_study(source: Path, destination: Path, speed: Fraction, sample_rate: int, snr_db: float) -> None:
    """Play every recording `speed` times as fast.

    Within the shifted band, the noise is `snr_db` below the power of the median recording.
    """
    study = Study.load(source)
    rng = np.random.default_rng(0)
    ratio = sample_rate / (SOURCE_RATE * speed)
    level_files = rng.permutation(study.files)[:LEVEL_RECORDING_COUNT]
    signal_rms = np.median([read_audio(study.path(file)).std() for file in level_files])
    noise_rms = np.float32(signal_rms * 10 ** (-snr_db / 20) * float(ratio) ** 0.5)
    new_files = {file: Path(file).with_suffix(".wav").as_posix() for file in study.files}
    for file, new_file in new_files.items():
        samples = resample_poly(read_audio(study.path(file)), ratio.numerator, ratio.denominator)
        samples += noise_rms * rng.standard_normal(len(samples), np.float32)
        path = destination / new_file
        path.parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(path, sample_rate, (samples.clip(-1, 1) * INT16_MAX).astype(np.int16))

    def shift_table(table: pd.DataFrame) -> pd.DataFrame:
        times = {column: table[column] / float(speed) for column in ("start", "end") if column in table}
        return table.assign(file=table["file"].map(new_files), **times)

    replace(
        study,
        root=destination,
        recordings=shift_table(study.recordings),
        events=shift_table(study.events),
        reviewed=None if study.reviewed is None else shift_table(study.reviewed),
    ).save()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument("--speed", type=Fraction, required=True, help="such as 16 or 1/8")
    parser.add_argument("--sample-rate", type=int, required=True)
    parser.add_argument("--snr-db", type=float, default=15.0)
    shift_study(**vars(parser.parse_args()))
