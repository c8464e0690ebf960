_target_: mylab.BrierEvaluator
_partial_: true
