"""Score a file with OpenSoundscape's ResNet-18: `score_audio.py FILE BATCH_SIZE WORKER_COUNT`."""

import json
import sys
import time

from opensoundscape import CNN
from opensoundscape.ml.cnn_architectures import resnet18
from opensoundscape.preprocess.preprocessors import TorchSpectrogramPreprocessor

if __name__ == "__main__":
    file = sys.argv[1]
    batch_size, worker_count = map(int, sys.argv[2:])
    classes = [str(index) for index in range(10)]
    model = CNN(resnet18(len(classes), weights=None, num_channels=1), classes, 3.0, 16_000)
    model.preprocessor = TorchSpectrogramPreprocessor(
        3.0, 16_000, spec_nfft=512, spec_hop_length=160, n_mels=64
    )
    model.preprocessor.pipeline.load_audio.set(load_metadata=False)
    start_time = time.perf_counter()
    scores = model.predict(
        [file], batch_size, worker_count, clip_step=0.5, final_clip=None, progress_bar=False
    )
    seconds = time.perf_counter() - start_time
    if scores.empty or scores.isna().any(axis=None):
        sys.exit("OpenSoundscape failed on some clips.")
    print(json.dumps({"seconds": seconds, "clips": len(scores)}))
