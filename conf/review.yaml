# Check a prediction's detections by ear and eye, on a local web page.
#
# examples:
#   chimpbench review input=predictions out=checked
#   chimpbench review input=predictions out=checked order=stratified reviewer="A. B."
#   chimpbench review input=search-result out=my-study label=pant_hoot site=north
#
# Each decision is saved at once into out, a study that `train` reads. Stop with Ctrl+C.
input: ???        # the output of predict or search, or any other study
out: ???          # a new directory, or a study to add to
media_root: null  # the directory to which the study's recordings have moved
reviewer: null    # saved with each decision; by default your user name
# The page opens with this queue, and can change it.
order: score      # the highest first; uncertain: nearest to the threshold; or stratified: a sample for `calibrate`
label: null
site: null
first_day: null   # such as 2013-01-31
last_day: null
sample_size: 100  # detections of each class in the stratified sample
context: null     # seconds shown on each side of a detection; by default its duration, from 0.25 to 2
max_length: 20    # seconds; of a longer detection, only the middle is shown
band: null        # of the spectrogram in Hz, such as [100,2000]; by default the model's
channel: null     # mix, or a channel's number from 1; by default the model's
port: null        # by default any that is free
browser: true     # open the page
wait: true        # false, in Python, returns the running server
