_target_: chimpbench.metrics.BoxEvaluator
_partial_: true
