from itertools import pairwise

import numpy as np
import pytest

from chimpbench.synthetic import actions
from chimpbench.synthetic.annotations import build_box_rows, build_event_rows
from chimpbench.synthetic.ape_rendering import build_sprite
from chimpbench.synthetic.scene import WIDTH, plan_scene
from chimpbench.synthetic.sites import SITES

FRAME_COUNT = 700


@pytest.fixture(scope="module")
def scenes():
    rng = np.random.default_rng(0)
    return [
        plan_scene(rng, SITES[0], 2008, FRAME_COUNT, rain=False, has_all_behaviours=False) for _ in range(12)
    ]


def test_eating_often_follows_cracking_and_nothing_else(scenes):
    label_sequences = [
        [event.name for event in ape.action_sequence.events] for scene in scenes for ape in scene.apes
    ]
    pairs = [pair for labels in label_sequences for pair in pairwise(["", *labels])]
    before_eating = [previous for previous, label in pairs if label == "eating"]
    assert set(before_eating) == {"nut_cracking"}
    assert 0.5 < len(before_eating) / sum(labels.count("nut_cracking") for labels in label_sequences) < 1


def test_pant_hoots_are_whole_and_never_overlap(scenes):
    for scene in scenes:
        calls = build_event_rows(scene).query("label in @actions.PHASE_SECONDS")
        assert calls["label"].tolist() == list(actions.PHASE_SECONDS) * (len(calls) // 4)
        assert (calls["start"].to_numpy()[1:] >= calls["end"].to_numpy()[:-1]).all()


def test_late_arrival_has_boxes_only_once_it_is_in_view(scenes):
    scene = next(scene for scene in scenes if len(scene.apes) == 3)
    boxes = build_box_rows(scene, [build_sprite(ape, FRAME_COUNT) for ape in scene.apes]).query(
        "label == 'animal'"
    )
    first_boxes = boxes.groupby("track").first().sort_values("time")
    assert (first_boxes["time"] > 0).tolist() == [False, False, True]
    assert first_boxes["x1"].iloc[-1] == 0 or first_boxes["x2"].iloc[-1] == WIDTH


@pytest.mark.parametrize(
    ("make_behaviour", "make_distractor"),
    [
        (actions.make_nut_cracking, actions.make_fruit_pounding),
        (actions.make_drumming, actions.make_slapping),
    ],
)
def test_distractors_move_as_far_but_have_no_audio_or_label(make_behaviour, make_distractor):
    def measure_hand_range(action):
        return np.ptp([pose.near_hand.imag for pose in action.keyframes.values()])

    behaviour = make_behaviour(np.random.default_rng(0), "adult")
    distractor = make_distractor(np.random.default_rng(0), "adult")
    assert measure_hand_range(distractor) == pytest.approx(measure_hand_range(behaviour), rel=0.2)
    assert (distractor.audio_events, distractor.events) == ([], [])


def test_most_drumming_is_short_and_fast():
    rng = np.random.default_rng(0)
    bouts = [actions.make_drumming(rng, "adult").events[0].beats for _ in range(200)]
    assert 3 <= np.median([len(beats) for beats in bouts]) <= 4
    assert max(len(beats) for beats in bouts) > 12
    assert np.median(np.concatenate([np.diff(beats) for beats in bouts])) / 25 == 0.16


def test_six_seconds_contain_every_behaviour_for_any_seed():
    for seed in range(60):
        scene = plan_scene(
            np.random.default_rng(seed), SITES[seed % 2], 2004, 150, rain=False, has_all_behaviours=True
        )
        labels = {event.name for ape in scene.apes for event in ape.action_sequence.events}
        assert labels == {"nut_cracking", "eating", "drumming", *actions.PHASE_SECONDS}
