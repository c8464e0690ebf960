_target_: chimpbench.metrics.RecordingEvaluator
_partial_: true
