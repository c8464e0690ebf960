# Any other argument of Lightning's Trainer can be added, as in +trainer.accumulate_grad_batches=2.
_target_: pytorch_lightning.Trainer
max_epochs: 30   # the adaptive schedule ends earlier when validation stops improving
accelerator: auto
devices: 1       # a number, a list or auto; several train with DDP
strategy: auto
num_nodes: 1
precision: auto  # 16 bits where the hardware has them; or fp32, bf16, fp16
gradient_clip_val: null
num_sanity_val_steps: 0
enable_model_summary: false
enable_progress_bar: true
profiler: null
