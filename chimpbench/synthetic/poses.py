"""The keyframe poses of the animation."""

from typing import NamedTuple


class Pose(NamedTuple):
    """The positions of an ape's joints. Elbows and knees are derived from these.

    A point is `forward + up * 1j`, in standing heights from the ground under the ape.

    Attributes:
        mouth: 0 for shut to 1 for wide open.
        stone: 1 while the near hand holds a hammer stone.
        fruit: 1 while it holds a soft fruit.
        shift: Standing heights from `Ape.position`, to the right and (imaginary) away from the camera.
        facing: 1 towards its anvil, -1 towards its tree, and in between while it turns.
    """

    hip: complex
    chest: complex
    head: complex
    near_hand: complex
    far_hand: complex
    near_foot: complex
    far_foot: complex
    mouth: float = 0
    stone: float = 0
    fruit: float = 0
    shift: complex = 0
    facing: float = 1


ANVIL = 0.43 + 0.05j
BUTTRESS = 0.47 + 0.55j

SIT = Pose(-0.06 + 0.15j, 0.44j, 0.07 + 0.64j, 0.2 + 0.1j, 0.27 + 0.2j, 0.16 + 0.04j, 0.24 + 0.05j)
STOOP = SIT._replace(chest=0.06 + 0.42j, head=0.17 + 0.59j)
REACH = STOOP._replace(near_hand=0.33 + 0.05j)
HAMMER_DOWN = STOOP._replace(near_hand=ANVIL - 0.02 + 0.13j)
HAND_TO_MOUTH = SIT._replace(near_hand=0.22 + 0.55j, mouth=0.6)
HOOT = SIT._replace(chest=-0.02 + 0.46j, head=0.04 + 0.69j, mouth=0.5)
SCREAM = HOOT._replace(hip=-0.06 + 0.22j, chest=0.53j, head=0.05 + 0.76j, mouth=1)
ARMS_UP = Pose(0.36j, 0.05 + 0.66j, 0.09 + 0.87j, 0.24 + 0.93j, 0.3 + 0.95j, -0.09 + 0.04j, 0.13 + 0.05j)
ALL_FOURS = Pose(
    -0.17 + 0.38j, 0.13 + 0.47j, 0.3 + 0.6j, 0.16 + 0.05j, 0.24 + 0.06j, -0.19 + 0.04j, -0.13 + 0.05j
)


def make_hammer_pose(height: float) -> Pose:
    """Return a seated pose with the near hand `height` standing heights above the ground."""
    return SIT._replace(near_hand=0.36 + height * 1j, head=0.1 + 0.63j)


def make_buttress_pose(uses_near_hand: bool, hand_gap: float) -> Pose:
    """Return an upright pose with one hand `hand_gap` standing heights from the buttress, and one raised."""
    lunge = ARMS_UP._replace(hip=0.02 + 0.34j, chest=0.1 + 0.63j, head=0.16 + 0.83j)
    hand = BUTTRESS - hand_gap
    return lunge._replace(near_hand=hand) if uses_near_hand else lunge._replace(far_hand=hand)


def make_walking_pose(step_index: int) -> Pose:
    """Return one of the four steps of a knuckle walk, in which diagonal limbs move together."""
    offset_a, offset_b = ((0.12, -0.12), (0, 0.07j), (-0.12, 0.12), (0.07j, 0))[step_index % 4]
    return ALL_FOURS._replace(
        near_hand=ALL_FOURS.near_hand + offset_a,
        far_foot=ALL_FOURS.far_foot + offset_a,
        far_hand=ALL_FOURS.far_hand + offset_b,
        near_foot=ALL_FOURS.near_foot + offset_b,
    )
