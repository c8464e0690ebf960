"""Actions of an ape. Each derives its keyframes, audio events and labels from the same frame indices."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from chimpbench.synthetic import poses
from chimpbench.synthetic.poses import Pose
from chimpbench.synthetic.rates import FPS

# In standing heights. A distractor's range overlaps that of its behaviour, so video alone is ambiguous.
CRACKING_LIFT_RANGE = (0.52, 0.72)
POUNDING_LIFT_RANGE = (0.44, 0.64)
SLAP_GAP_RANGE = (0.0, 0.08)

STRIKES_PER_NUT = {"adult": (3, 6), "juvenile": (5, 9)}
KERNEL_PROBABILITY = {"adult": 0.85, "juvenile": 0.55}
LONG_BOUT_PROBABILITY = 0.45
BEAT_INTERVAL_PROBABILITIES = {1: 0.05, 3: 0.2, 4: 0.4, 5: 0.15, 6: 0.1, 8: 0.1}  # by frame count
PHASE_SECONDS = {
    "introduction": (0.9, 1.6),
    "build_up": (1.2, 2.0),
    "climax": (0.7, 1.3),
    "let_down": (0.6, 1.1),
}
STEP_FRAMES = 4
STEP_LENGTH = 0.14  # standing heights


class FrameInterval(NamedTuple):
    """A labelled event or an audio event, from frame `start` to frame `end`."""

    name: str
    start: int
    end: int
    beats: tuple[int, ...] = ()

    def shift_frames(self, offset: int) -> "FrameInterval":
        beats = tuple(beat + offset for beat in self.beats)
        return FrameInterval(self.name, self.start + offset, self.end + offset, beats)


@dataclass
class Action:
    """A segment of one ape's animation. Frame indices are relative to its start.

    Attributes:
        keyframes: The pose at some frames. The frames between them are interpolated.
        frame_count: The index of the last keyframe.
    """

    keyframes: dict[int, Pose] = field(default_factory=dict)
    events: list[FrameInterval] = field(default_factory=list)
    audio_events: list[FrameInterval] = field(default_factory=list)
    frame_count: int = 0

    def move_to_pose(self, pose: Pose, frame_count: int | np.integer) -> int:
        """Add a keyframe `frame_count` frames after the last one, and return its frame index."""
        self.frame_count += int(frame_count)
        self.keyframes[self.frame_count] = pose
        return self.frame_count

    def append_action(self, other: "Action") -> None:
        """Append `other`, shifted to start at this action's end."""
        self.keyframes |= {self.frame_count + frame: pose for frame, pose in other.keyframes.items()}
        self.events += [event.shift_frames(self.frame_count) for event in other.events]
        self.audio_events += [event.shift_frames(self.frame_count) for event in other.audio_events]
        self.frame_count += other.frame_count


def make_nut_cracking(rng: Generator, age: str) -> Action:
    """Return hammering, labelled from the first lift to the last strike, and often eating."""
    action, start, strikes = _make_hammering(rng, age, CRACKING_LIFT_RANGE, stone=1, fruit=0)
    action.events.append(FrameInterval("nut_cracking", start, strikes[-1], strikes))
    action.audio_events += [FrameInterval("strike", frame, frame) for frame in strikes]
    if rng.random() < KERNEL_PROBABILITY[age]:
        action.append_action(_make_eating(rng))
    action.move_to_pose(poses.SIT, 6)
    return action


def make_fruit_pounding(rng: Generator, age: str) -> Action:
    """Return the silent distractor for nut cracking: the same swing, with a soft fruit as the hammer."""
    action, _, _ = _make_hammering(rng, age, POUNDING_LIFT_RANGE, stone=0, fruit=1)
    action.move_to_pose(poses.SIT, 6)
    return action


def make_drumming(rng: Generator, age: str) -> Action:
    """Return beating the buttress with alternate hands. The label runs from the first beat to the last."""
    action, beats = _make_beating(rng, hand_gap=0)
    action.events.append(FrameInterval("drumming", beats[0], beats[-1], beats))
    action.audio_events += [FrameInterval("beat", frame, frame) for frame in beats]
    return action


def make_slapping(rng: Generator, age: str) -> Action:
    """Return the silent distractor for drumming: the hands only brush the buttress, or stop short of it."""
    return _make_beating(rng, hand_gap=rng.uniform(*SLAP_GAP_RANGE))[0]


def make_scratching(rng: Generator, age: str) -> Action:
    """Return scratching a knee, or the chin as a distractor for eating."""
    action = Action()
    hand_position = poses.HAND_TO_MOUTH.near_hand - 0.04j if rng.random() < 0.5 else 0.22 + 0.27j
    for stroke_index in range(rng.integers(6, 14)):
        pose = poses.SIT._replace(near_hand=hand_position + 0.08j * (stroke_index % 2))
        action.move_to_pose(pose, 4 if stroke_index else 8)
    action.move_to_pose(poses.SIT, 8)
    return action


def make_pant_hoot(rng: Generator, age: str) -> Action:
    """Return a call of four phases, with no gap between them."""
    action = Action()
    action.move_to_pose(poses.HOOT, 5)
    for phase, seconds in PHASE_SECONDS.items():
        start = action.frame_count
        frame_count = round(rng.uniform(*seconds) * FPS)
        pose = poses.SCREAM if phase == "climax" else poses.HOOT
        for sway_index, sway_frames in enumerate(np.array_split(np.arange(frame_count), frame_count // 5)):
            action.move_to_pose(pose._replace(head=pose.head + 0.03 * (sway_index % 2)), len(sway_frames))
        action.events.append(FrameInterval(phase, start, action.frame_count))
    action.audio_events += action.events
    action.move_to_pose(poses.SIT, 6)
    return action


def make_resting(rng: Generator, frame_count: int) -> Action:
    """Return sitting for exactly `frame_count` frames, with small random movements."""
    action = Action()
    while action.frame_count < frame_count:
        head_offset, hand_offset = rng.normal(0, 0.015, (2, 2)) @ (1, 1j)
        pose = poses.SIT._replace(
            head=poses.SIT.head + head_offset, near_hand=poses.SIT.near_hand + 2 * hand_offset
        )
        action.move_to_pose(pose, min(int(rng.integers(10, 25)), frame_count - action.frame_count))
    return action


def make_walking(start: complex, end: complex, anvil_side: int) -> Action:
    """Return a knuckle walk between two values of `Pose.shift`. For `anvil_side`, see `Ape`."""
    action = Action()
    facing = anvil_side * np.sign((end - start).real)
    for step, shift in enumerate(np.linspace(start, end, 2 + int(abs(end - start) / STEP_LENGTH))):
        action.move_to_pose(
            poses.make_walking_pose(step)._replace(shift=shift, facing=facing), STEP_FRAMES if step else 8
        )
    return action


def _make_hammering(
    rng: Generator, age: str, lift_range: tuple[float, float], stone: float, fruit: float
) -> tuple[Action, int, tuple[int, ...]]:
    """Return the action, the frame on which the first lift begins, and the frame of each strike."""
    action = Action()
    height = rng.uniform(*lift_range)
    lift_frames = rng.integers(8, 13)
    down_pose = poses.HAMMER_DOWN._replace(stone=stone, fruit=fruit)
    action.move_to_pose(poses.REACH, 6)
    start = action.move_to_pose(poses.REACH._replace(stone=stone, fruit=fruit), 2)
    strikes = []
    for _ in range(rng.integers(*STRIKES_PER_NUT[age], endpoint=True)):
        up_pose = poses.make_hammer_pose(height + rng.normal(0, 0.03))._replace(stone=stone, fruit=fruit)
        action.move_to_pose(up_pose, lift_frames + rng.integers(3))
        strikes.append(action.move_to_pose(down_pose, 3))
        action.move_to_pose(down_pose, 2)
    action.move_to_pose(poses.REACH, 4)
    return action, start, tuple(strikes)


def _make_eating(rng: Generator) -> Action:
    action = Action()
    start = action.move_to_pose(poses.HAMMER_DOWN, 5)
    for bite_index in range(rng.integers(2, 4)):
        if bite_index:
            action.move_to_pose(poses.HAMMER_DOWN, 7)
        bite_frame = action.move_to_pose(poses.HAND_TO_MOUTH, 8)
        for chew_index in range(rng.integers(3, 6)):
            action.move_to_pose(poses.HAND_TO_MOUTH._replace(mouth=0.6 * (chew_index % 2)), 4)
        action.audio_events.append(FrameInterval("chewing", bite_frame, action.frame_count))
    action.events.append(FrameInterval("eating", start, action.frame_count))
    return action


def _make_beating(rng: Generator, hand_gap: float) -> tuple[Action, tuple[int, ...]]:
    """Return the action, and the frame of each beat. The hands stop `hand_gap` short of the buttress."""
    action = Action()
    beat_count = rng.integers(7, 19) if rng.random() < LONG_BOUT_PROBABILITY else rng.choice([2, 3, 3, 3, 4])
    probabilities = list(BEAT_INTERVAL_PROBABILITIES.values())
    intervals = rng.choice(list(BEAT_INTERVAL_PROBABILITIES), beat_count - 1, p=probabilities)
    ready_pose = poses.ARMS_UP._replace(facing=-1)
    action.move_to_pose(ready_pose, 10)
    beats = tuple(
        action.move_to_pose(poses.make_buttress_pose(beat % 2 == 0, hand_gap)._replace(facing=-1), interval)
        for beat, interval in enumerate([3, *intervals])
    )
    action.move_to_pose(ready_pose, 4)
    action.move_to_pose(poses.SIT, 10)
    return action, beats
