# Generate a synthetic study, and compare audio, video and both on its last year.
#
# examples:
#   chimpbench demo out=demo
#   chimpbench demo out=demo-seeds model=audio seed=0,1,2
#
# Any other setting goes to `train -m`.
out: demo
study:
  seed: 0
  recordings_per_year: 6
  seconds: 28  # of each recording
