"""The audio and video decoded from an MP4 file agree with the tables."""

from types import SimpleNamespace

import av
import numpy as np
import pytest

from chimpbench.synthetic import actions, poses, scenery, soundtrack
from chimpbench.synthetic.annotations import build_box_rows, build_event_rows
from chimpbench.synthetic.ape_rendering import build_sprite
from chimpbench.synthetic.frame_rendering import draw_frames
from chimpbench.synthetic.mp4 import write_recording
from chimpbench.synthetic.rates import FPS, SAMPLE_RATE
from chimpbench.synthetic.scene import Ape, Scene
from chimpbench.synthetic.sites import SITES


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """One ape in plain view, who cracks a nut, drums and calls."""
    rng = np.random.default_rng(1)
    ape = Ape("1", SITES[0].community[0], "adult", position=160 + 150j, standing_height=85, anvil_side=-1)
    for activity in (
        actions.make_nut_cracking,
        actions.make_drumming,
        actions.make_drumming,
        actions.make_pant_hoot,
    ):
        ape.action_sequence.append_action(activity(rng, "adult"))
    scene = Scene(
        SITES[0], ape.action_sequence.frame_count, rain=False, apes=[ape], offscreen=actions.Action()
    )
    sprites = [build_sprite(ape, scene.frame_count)]
    path = tmp_path_factory.mktemp("recording") / "ape.mp4"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scenery, "FOLIAGE_PROBABILITY", 0)
        patch.setattr(soundtrack, "TWIGS_PER_SECOND", 0)
        patch.setattr(soundtrack, "BIRDS_PER_SECOND", 0)
        write_recording(
            path, draw_frames(np.random.default_rng(0), scene, sprites), soundtrack.mix_soundtrack(rng, scene)
        )
        background = next(draw_frames(np.random.default_rng(0), scene, [sprites[0]._replace(strokes=[])]))
    with av.open(path) as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    with av.open(path) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    return SimpleNamespace(
        frames=frames,
        background=np.asarray(background),
        samples=samples,
        events=build_event_rows(scene),
        boxes=build_box_rows(scene, sprites),
    )


def parse_times(events, column):
    return np.array(" ".join(events[column]).split(), dtype=float)


def find_changed_pixels(frame_a, frame_b):
    return np.abs(frame_a.astype(int) - frame_b).max(axis=-1) > 45


def slice_audio(recording, start, end):
    return recording.samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]


def test_animal_boxes_fit_the_pixels(recording):
    # The hammer is no part of the animal, so the frames with one are left out.
    cracking_end = recording.events.query("label == 'nut_cracking'")["end"].item() + 0.4
    boxes = recording.boxes[(recording.boxes["label"] == "animal") & (recording.boxes["time"] > cracking_end)]
    errors = []
    for box in boxes[::7].itertuples():
        ape_mask = find_changed_pixels(recording.frames[round(box.time * FPS)], recording.background)
        columns, rows = (np.flatnonzero(ape_mask.sum(axis=axis) > 1) for axis in (0, 1))
        errors.append(
            [columns[0] - box.x1, rows[0] - box.y1, columns[-1] + 1 - box.x2, rows[-1] + 1 - box.y2]
        )
    # A pale hand or muzzle against pale soil can escape the threshold.
    assert np.median(np.abs(errors), axis=0).max() < 2.5
    assert (np.array(errors) * (1, 1, -1, -1)).min() > -2


@pytest.mark.parametrize("column", ["strikes", "beats"])
def test_onsets_are_within_5_ms_of_annotated_times(recording, column):
    times = parse_times(recording.events, column)
    assert len(times) >= 3
    for time in times:
        before = slice_audio(recording, time - 0.015, time - 0.005)
        after = slice_audio(recording, time, time + 0.005)
        assert np.abs(after).max() > 1.5 * np.abs(before).max()


def test_hammer_stops_on_the_frame_of_its_strike(recording):
    for frame in np.round(parse_times(recording.events, "strikes") * FPS).astype(int):
        falling, landed, resting = recording.frames[frame - 1 : frame + 2]
        assert find_changed_pixels(falling, landed).sum() > 50
        assert find_changed_pixels(landed, resting).sum() < 5


def test_a_hand_is_at_the_buttress_on_the_frame_of_each_beat(recording):
    arm_x2 = recording.boxes.query("label == 'arm'").groupby("time")["x2"].max()
    bouts = recording.events.query("label == 'drumming'")
    buttress = 160 + 85 * poses.BUTTRESS.real
    assert (arm_x2.loc[parse_times(bouts, "beats")] > buttress + 3).all()
    assert (arm_x2.shift().loc[bouts["start"]] < buttress + 3).all()


def test_climax_has_the_highest_pitch(recording):
    def measure_pitch(event):
        waveform = slice_audio(recording, event.start, event.end)
        return np.abs(np.fft.rfft(waveform)).argmax() * SAMPLE_RATE / len(waveform)

    pitches = {event.label: measure_pitch(event) for event in recording.events.tail(4).itertuples()}
    assert pitches.pop("climax") > 700
    assert all(150 < hertz < 600 for hertz in pitches.values())
