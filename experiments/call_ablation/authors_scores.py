"""The AP of frame scores that Jiang et al. saved: `authors_scores.py DIRECTORY`. See README.md."""

import sys
from pathlib import Path

import numpy as np

from chimpbench.metrics.calls import ScoredRecording
from chimpbench.metrics.decoder_tuning import evaluate_decoder
from chimpbench.postprocessing.calls import CallDecoder

if __name__ == "__main__":
    recordings = []
    for path in sorted(Path(sys.argv[1]).rglob("*.dist.txt")):
        targets = np.loadtxt(str(path).replace(".dist.", ".target.")).astype(np.int16)
        ground_truth = CallDecoder().decode_calls(np.eye(2)[targets]).intervals
        recordings.append(
            ScoredRecording(path.name, np.loadtxt(path, delimiter=","), targets, ground_truth, 0)
        )
    metrics = evaluate_decoder(CallDecoder(), recordings, ["call"], 0.05).compute()
    print(f"AP {metrics['ap']:.4f} on {metrics['points']:,} frames")
