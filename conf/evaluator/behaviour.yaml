_target_: chimpbench.metrics.BehaviourEvaluator
_partial_: true
