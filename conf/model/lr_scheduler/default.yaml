# The schedule that model.optimizer.schedule names.
_target_: ${options.schedule.${model.optimizer.schedule}}
_partial_: true
_optional_: [warmup_fraction, final_lr]
warmup_fraction: ${model.optimizer.warmup}
final_lr: ${model.optimizer.final_lr}
