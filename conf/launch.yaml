# The config that a launcher receives. The command's own config is in a file named after the job.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

job: null
hydra:
  output_subdir: null
  sweep:
    subdir: .
