# Show a study's contents, and every problem in it.
#
# examples:
#   chimpbench check data.root=my-study
#   chimpbench check "data.root=Bossou (2012)" split.by=camera all=true
data:
  root: ???   # the study directory, or several: [a,b]
split:
  by: null    # a column to total by; by default, each column with up to 20 values
all: false    # list every problem, not just the first ten of each kind, and every day's effort
media_root: null  # the directory to which the study's recordings have moved
cache:
  dir: null   # by default $CHIMPBENCH_CACHE, else the system's cache directory
