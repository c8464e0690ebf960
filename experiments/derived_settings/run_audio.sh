#!/usr/bin/env bash
# usage: run_audio.sh DATA OUT [OVERRIDE...]
# DATA holds the studies finch, gibbons, esc10 and grid. Add settings=fixed, and another OUT, for the comparison.
set -euo pipefail
data=$1
out=$2
shift 2

shift_study() {  # source, name, speed, sample rate
    [ -f "$data/$2/recordings.csv" ] ||
        python "$(dirname "$0")/shift_audio.py" "$data/$1" "$data/$2" --speed "$3" --sample-rate "$4"
}
shift_study finch finch-slow 1/16 8000
shift_study finch finch-fast 16 384000
shift_study gibbons gibbons-slow 1/8 8000
shift_study gibbons gibbons-fast 16 384000

for study in finch finch-slow finch-fast; do
    time chimpbench train "data.root=$data/$study" model=calls "out=$out/$study" "$@"
done
for study in gibbons gibbons-slow gibbons-fast grid; do
    time chimpbench train "data.root=$data/$study" model=audio "out=$out/$study" "$@"
done
time chimpbench train -m "data.root=$data/esc10" model=audio split.by=fold split.test=each "out=$out/esc10" "$@"
