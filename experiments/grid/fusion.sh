#!/usr/bin/env bash
# usage: fusion.sh GRID_STUDY OUT
set -euo pipefail
shared=(
    "data.root=$1" "out=$2" seed=0,1,2 model.window=0.3 model.stride=0.1
    model.audio.backbone=openai/whisper-tiny model.audio.frozen=true model.audio.layer=4
    model.visual.backbone=facebook/dinov2-small model.visual.frozen=true model.visual.size=42 model.visual.fps=12.5
    "model.head.hidden=[128]" model.head.dropout=0.0 model.optimizer.lr=0.003
    data.batch_size=8 data.steps_per_epoch=100 trainer.max_epochs=3
)
chimpbench train -m "${shared[@]}" model=audiovisual model/fusion=concat,score_average,gated,attention
chimpbench train -m "${shared[@]}" model=audio,visual
