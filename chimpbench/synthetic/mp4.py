"""Encoding a synthetic recording."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from chimpbench.media.mp4 import write_mp4
from chimpbench.synthetic.rates import FPS, SAMPLE_RATE, SAMPLES_PER_FRAME

# With one thread, the bytes do not depend on the number of cores.
VIDEO_OPTIONS = {"preset": "superfast", "crf": "23", "g": str(2 * FPS), "bf": "0", "threads": "1"}


def write_recording(path: Path, images: Iterable[Image.Image], samples: np.ndarray) -> None:
    """Write RGB frames and mono float32 samples that start together."""
    timestamped_images = ((index / FPS, image) for index, image in enumerate(images))
    write_mp4(path, timestamped_images, samples.reshape(-1, SAMPLES_PER_FRAME), SAMPLE_RATE, VIDEO_OPTIONS)
