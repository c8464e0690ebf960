#!/usr/bin/env bash
# Derived against fixed detector settings: `run_detection.sh PETS GORILLAS OUT`. See detection.md.
set -euo pipefail
pets=$1
gorillas=$2
output=$3
scripts=$(dirname "$0")
studies=$output/studies

python "$scripts/shrink_detection.py" "$pets" "$studies/shrunken-pets"
python "$scripts/shrink_detection.py" "$gorillas" "$studies/shrunken-gorillas"
python "$scripts/../detector_ablation/occlude.py" "$pets" "$studies/occluded-pets"

for settings in derived fixed; do
    for study in "$studies/shrunken-pets" "$pets" "$gorillas" "$studies/shrunken-gorillas"; do
        chimpbench train "data.root=$study" model=yolo "settings=$settings" "out=$output/$settings/$(basename "$study")"
    done
    chimpbench evaluate "data.root=$studies/occluded-pets" "checkpoint=$output/$settings/$(basename "$pets")" \
        "out=$output/$settings/occluded-pets"
done
