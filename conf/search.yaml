# Rank the embeddings of an archive by their similarity to examples, and write the best as a prediction study.
#
# examples:
#   chimpbench search input=embeddings query=gibbon.wav label=gibbon out=found
#   chimpbench search input=embeddings query=/media/drive/a.wav start=62.5 end=68 out=found
#   chimpbench search input=embeddings "query=[a.jpg,b.jpg]" negative=rock.jpg label=leopard out=found
#   chimpbench search input=embeddings query=my-study out=found
input: ???        # the output of `embed`
query: ???        # a media file, a list or a directory of them; or a study, whose events are the examples
negative: null    # media files, or a directory, of what must not match; a study has its own, in reviewed time
start: null       # seconds: the part of one query file to use
end: null
label: null       # of the matches of media files; by default the name of the file or the directory
classes: null     # the labels of a study to search for; by default all
include_reviewed: false  # true also ranks the time that a query study has reviewed
count: 1000       # the most matches of each label
out: null         # by default a directory under runs/
media_root: null  # the directory to which a study's recordings have moved
device: auto      # cpu, cuda or mps
precision: auto   # 16 bits where the hardware supports them; or fp32, bf16, fp16
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
cache:
  dir: null       # by default $CHIMPBENCH_CACHE, else the system's cache directory
  max_gb: 50
