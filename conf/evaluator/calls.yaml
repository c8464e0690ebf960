_target_: chimpbench.metrics.CallEvaluator
_partial_: true
