# For the call detector.
_target_: chimpbench.losses.MaskedCrossEntropy
_optional_: [class_weight_exponent]
class_weight_exponent: ${model.class_weights}
