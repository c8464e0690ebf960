#!/usr/bin/env bash
# Lee's ablation: `run.sh STUDY OUT`. The study needs polygons, parts and a split column. See README.md.
set -euo pipefail
study=$1
output=$2
studies=$output/studies
schedule=(data.steps_per_epoch=30 trainer.max_epochs=10)
yolo=(model=yolo settings=fixed model.backbone=mobilenetv3_large_100.ra_in1k "${schedule[@]}")
small_yolo=("${yolo[@]}" model.size=160)
run_sweep() { chimpbench train -m "${@:2}" "out=$output/$1"; }

run_sweep size "data.root=$study" "${yolo[@]}" model.size=160,320,416
run_sweep augmentation "data.root=$study" "${small_yolo[@]}" seed=0,1,2 \
    'model.augment={mosaic:0.3},{mosaic:0,zoom:1,flip:0,colour:0,grey:0}'

chimpbench compose "data.root=$study" originals=false "out=$studies/composed"
chimpbench compose "data.root=$study" pictures=200 "out=$studies/both"
run_sweep data "data.root=$studies/composed,$studies/both" "${small_yolo[@]}" seed=0,1,2

python "$(dirname "$0")/occlude.py" "$study" "$studies/occluded"
chimpbench evaluate -m "data.root=$study,$studies/occluded" "checkpoint=$output/size/model.size-320" \
    post.suppression=nms,soft_nms post.boost=0,0.1 post.boost_from=parts,any "out=$output/post"
chimpbench evaluate -m "data.root=$studies/occluded" "out=$output/occluded" \
    "checkpoint=$output/size/model.size-160,$output/data/data.root-both_seed-0,$output/data/data.root-composed_seed-0"

run_sweep head "data.root=$study" model.head=anchors "${small_yolo[@]}"
run_sweep architecture "data.root=$study" experiment=lee_tiny "${schedule[@]}" model.size=160
