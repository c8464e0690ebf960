#!/usr/bin/env bash
# usage: run.sh GIBBON_STUDY BIRDNET_TFLITE OUT
set -euo pipefail
shared=("data.root=$1" "out=$3" level=recording)
chimpbench train -m "${shared[@]}" seed=0,1,2 model.audio.frozen=true data.examples_per_class=8,32,null \
    "model.audio.backbone=$2,openai/whisper-tiny,resnet18.a1_in1k,mobilenetv3_large_100.ra_in1k"
chimpbench train -m "${shared[@]}" seed=0 model.audio.frozen=false model.audio.backbone=resnet18.a1_in1k \
    model.trainable_blocks=4 data.passes=0.5 trainer.max_epochs=4
