"""An ape as round-ended strokes. Its pixels and its boxes both come from these, so they cannot disagree."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from chimpbench.synthetic.poses import Pose
from chimpbench.synthetic.scene import HEIGHT, WIDTH, Ape
from chimpbench.synthetic.sites import Colour

ARM_BONE_LENGTH = 0.24  # standing heights
LEG_BONE_LENGTH = 0.18
BLACK_FUR = np.array([24, 22, 24])
BROWN_FUR = np.array([52, 38, 30])
SKIN_COLOURS = {"adult": (196, 160, 132), "juvenile": (232, 188, 158)}
STONE_COLOUR = (214, 214, 210)
FRUIT_COLOUR = (208, 212, 176)
PART_LABELS = {"head": "head", "body": "body", "near_arm": "arm", "far_arm": "arm"}
MIN_BOX_PIXELS = 4


class Stroke(NamedTuple):
    """A line with round joints and ends, through a whole recording.

    Attributes:
        points: Shape (frames, points), as `x + y * 1j` in pixels.
        radius: Shape (frames,), in pixels. Zero where there is nothing to draw.
    """

    part: str
    colour: Colour
    points: np.ndarray
    radius: np.ndarray


class ApeSprite(NamedTuple):
    """An ape through a whole recording.

    Attributes:
        strokes: From the farthest to the nearest.
        ground_y: Shape (frames,), the y under the ape in pixels. A larger one is nearer the camera.
    """

    strokes: list[Stroke]
    ground_y: np.ndarray


def build_sprite(ape: Ape, frame_count: int) -> ApeSprite:
    """Return the strokes of `ape` on each of `frame_count` frames."""
    pose = _interpolate_poses(ape.action_sequence.keyframes, frame_count)
    origin = ape.position + ape.standing_height * np.conj(pose["shift"])
    facing = ape.anvil_side * pose["facing"].real

    def make_stroke(part: str, colour: ArrayLike, radius: ArrayLike, *points: np.ndarray) -> Stroke:
        line = np.stack(points)
        pixels = origin + ape.standing_height * (facing * line.real - 1j * line.imag)
        red, green, blue = np.asarray(colour, dtype=int).tolist()
        return Stroke(part, (red, green, blue), pixels.T, np.full(frame_count, ape.standing_height) * radius)

    hip = pose["hip"]
    chest = pose["chest"]
    head = pose["head"]
    hand = pose["near_hand"]
    far_hand = pose["far_hand"]
    foot = pose["near_foot"]
    far_foot = pose["far_foot"]
    shoulder = chest - 0.02 + 0.02j
    far_shoulder = chest + 0.06 + 0.04j
    arm = shoulder, _compute_joint(shoulder, hand, ARM_BONE_LENGTH, bend=-1), hand
    far_arm = far_shoulder, _compute_joint(far_shoulder, far_hand, ARM_BONE_LENGTH, bend=-1), far_hand
    fur = BLACK_FUR + ape.individual.fur_shade * (BROWN_FUR - BLACK_FUR)
    skin = np.array(SKIN_COLOURS[ape.age])
    strokes = [
        make_stroke("leg", fur, 0.05, hip, _compute_joint(hip, far_foot, LEG_BONE_LENGTH, bend=1), far_foot),
        make_stroke("far_arm", fur + 36, 0.046, *far_arm),
        make_stroke("far_arm", skin * 0.85, 0.044, far_hand),
        make_stroke("body", fur, 0.145, hip, chest),
        make_stroke("leg", fur + 12, 0.058, hip, _compute_joint(hip, foot, LEG_BONE_LENGTH, bend=1), foot),
        make_stroke("leg", skin * 0.6, 0.028, foot - 0.015j, foot + 0.07 - 0.015j),
        make_stroke("head", fur, 0.11, head),
        make_stroke("head", skin * 0.8, 0.034, head - 0.07 + 0.01j),
        make_stroke("head", skin * 0.85, 0.058, head + 0.05 + 0.012j),
        make_stroke("head", skin, 0.056, head + 0.085 - 0.045j),
        make_stroke("head", fur * 0.5, 0.013, head + 0.035 + 0.025j),
        make_stroke("head", fur * 0.5, 0.013, head + 0.085 + 0.025j),
        make_stroke("head", (84, 26, 28), 0.01 + 0.028 * pose["mouth"].real, head + 0.1 - 0.055j),
        # Paler than real fur, so that the arm shows against the body in a crop of 64 px.
        make_stroke("near_arm", fur, 0.058, *arm),
        make_stroke("near_arm", fur + 80, 0.04, *arm),
        make_stroke("tool", STONE_COLOUR, 0.07 * pose["stone"].real, hand + 0.025 - 0.02j),
        make_stroke("tool", FRUIT_COLOUR, 0.066 * pose["fruit"].real, hand + 0.025 - 0.02j),
        make_stroke("near_arm", skin, 0.042, hand),
    ]
    return ApeSprite(strokes, origin.imag)


def compute_boxes(sprite: ApeSprite) -> list[tuple[str, np.ndarray]]:
    """Return the boxes of the animal and of each body part, as a label and x1, y1, x2, y2 [frames, 4].

    Boxes cover what leaves or other apes occlude, are clipped to the frame, and are NaN while out of view.
    """
    boxes = [("animal", _compute_bounds([stroke for stroke in sprite.strokes if stroke.part != "tool"]))]
    for part, label in PART_LABELS.items():
        boxes.append((label, _compute_bounds([stroke for stroke in sprite.strokes if stroke.part == part])))
    return boxes


def _interpolate_poses(keyframes: dict[int, Pose], frame_count: int) -> dict[str, np.ndarray]:
    """Return each field of `Pose` on every frame. PCHIP never overshoots, so a hammer stops at its anvil."""
    values = np.array(list(keyframes.values()), dtype=complex)
    trajectory = PchipInterpolator(list(keyframes), values.view(float))(np.arange(frame_count))
    return dict(zip(Pose._fields, np.ascontiguousarray(trajectory).view(complex).T, strict=True))


def _compute_joint(root: np.ndarray, tip: np.ndarray, bone_length: float, bend: int) -> np.ndarray:
    """Return the position of the elbow or knee between two bones of `bone_length`."""
    half_span = (tip - root) / 2
    offset = np.sqrt(np.maximum(bone_length**2 - np.abs(half_span) ** 2, 0))
    return root + half_span + bend * 1j * offset * np.exp(1j * np.angle(half_span))


def _compute_bounds(strokes: list[Stroke]) -> np.ndarray:
    centres = np.hstack([stroke.points for stroke in strokes])
    radii = np.hstack([np.broadcast_to(stroke.radius[:, None], stroke.points.shape) for stroke in strokes])
    minima = [(axis - radii).min(axis=1) for axis in (centres.real, centres.imag)]
    maxima = [(axis + radii).max(axis=1) for axis in (centres.real, centres.imag)]
    box = np.stack(minima + maxima, axis=1).clip(0, (WIDTH, HEIGHT, WIDTH, HEIGHT)).round(1)
    box[(box[:, 2:] - box[:, :2]).min(axis=1) < MIN_BOX_PIXELS] = np.nan
    return box
