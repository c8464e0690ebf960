# @package _global_
# Constant defaults, as in the papers' recipes and in runs of format 1. More are in settings_for_*/.
weight_averaging: null
options:
  fixed_settings: true  # for Task.select_options
