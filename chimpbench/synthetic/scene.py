"""The plan of one recording: its apes, their positions and their actions."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from numpy.random import Generator

from chimpbench.synthetic import actions, poses
from chimpbench.synthetic.actions import Action
from chimpbench.synthetic.rates import FPS
from chimpbench.synthetic.sites import Individual, Site

Activity = Callable[[Generator, str], Action]

WIDTH = 320
HEIGHT = 180
POSITIONS_X = (62, 160, 258)
STANDING_PIXELS = {"adult": (80, 90), "juvenile": (68, 73)}

# Sampled without replacement, so that a few minutes of video have these proportions.
ACTIVITY_COUNTS: dict[Activity, int] = {
    actions.make_nut_cracking: 4,
    actions.make_fruit_pounding: 2,
    actions.make_drumming: 4,
    actions.make_slapping: 2,
    actions.make_pant_hoot: 2,
    actions.make_scratching: 1,
}
# An activity for each of three apes, and a label that it must produce.
INITIAL_ACTIVITIES = (
    (actions.make_nut_cracking, "eating"),
    (actions.make_drumming, "drumming"),
    (actions.make_pant_hoot, "let_down"),
)
MAX_INITIAL_ATTEMPTS = 200
REST_SECONDS = (0.3, 1.8)
WALK_PROBABILITY = 0.08
OFFSCREEN_PAUSE_SECONDS = (8, 32)


@dataclass
class Ape:
    """One track.

    Attributes:
        position: The ground under it while it sits, as `x + y * 1j` in pixels.
        standing_height: In pixels.
        anvil_side: 1 when its anvil is to the right and its tree to the left, else -1.
        action_sequence: All its actions, from the first frame.
    """

    track: str
    individual: Individual
    age: str
    position: complex
    standing_height: float
    anvil_side: int
    action_sequence: Action = field(default_factory=lambda: Action(keyframes={0: poses.SIT}))


@dataclass
class Scene:
    """The plan from which the video, the audio and the tables are generated.

    Attributes:
        offscreen: The nut cracking of an ape outside the frame.
    """

    site: Site
    frame_count: int
    rain: bool
    apes: list[Ape]
    offscreen: Action


def plan_scene(
    rng: Generator, site: Site, year: int, frame_count: int, rain: bool, has_all_behaviours: bool
) -> Scene:
    """Plan a recording. With `has_all_behaviours` it starts with each one, so that tiny studies lack none."""
    apes = _sample_apes(rng, site, year, ape_count=3 if has_all_behaviours else int(rng.integers(2, 4)))
    if has_all_behaviours:
        # A juvenile seldom cracks and eats a nut within a few seconds.
        adults_first = sorted(apes, key=lambda ape: ape.age != "adult")
        for ape, (activity, label) in zip(adults_first, INITIAL_ACTIVITIES, strict=True):
            _add_initial_activity(rng, ape, activity, label, frame_count)
    elif len(apes) == 3:
        _add_late_arrival(rng, max(apes, key=lambda ape: abs(ape.position.real - WIDTH / 2)), frame_count)
    _fill_sequences(rng, apes, frame_count)
    return Scene(site, frame_count, rain, apes, _make_offscreen_cracking(rng, frame_count))


def _sample_apes(rng: Generator, site: Site, year: int, ape_count: int) -> list[Ape]:
    apes = []
    individual_indices = rng.permutation(len(site.community))[:ape_count]
    positions_x = rng.permutation(POSITIONS_X)[:ape_count]
    for track_id, (individual_index, x) in enumerate(zip(individual_indices, positions_x, strict=True), 1):
        individual = site.community[individual_index]
        age = individual.get_age(year)
        position = complex(x + rng.uniform(-8, 8), rng.uniform(142, 164))
        standing_height = rng.uniform(*STANDING_PIXELS[age])
        apes.append(Ape(str(track_id), individual, age, position, standing_height, int(rng.choice([-1, 1]))))
    return apes


def _add_initial_activity(rng: Generator, ape: Ape, activity: Activity, label: str, frame_count: int) -> None:
    for _ in range(MAX_INITIAL_ATTEMPTS):
        action = activity(rng, ape.age)
        if action.frame_count < frame_count and any(event.name == label for event in action.events):
            rest_frames = int(rng.integers(min(frame_count - action.frame_count, 4 * FPS)))
            ape.action_sequence.append_action(actions.make_resting(rng, rest_frames))
            ape.action_sequence.append_action(action)
            return


def _add_late_arrival(rng: Generator, ape: Ape, frame_count: int) -> None:
    margin = 0.6 * ape.standing_height
    start_x = -margin if ape.position.real < WIDTH / 2 else WIDTH + margin
    start_shift = (start_x - ape.position.real) / ape.standing_height
    waiting_pose = poses.ALL_FOURS._replace(shift=start_shift)
    ape.action_sequence = Action(keyframes={0: waiting_pose})
    ape.action_sequence.move_to_pose(waiting_pose, 1 + rng.integers(frame_count // 5))
    ape.action_sequence.append_action(actions.make_walking(start_shift, 0, ape.anvil_side))
    ape.action_sequence.move_to_pose(poses.SIT, 8)


def _fill_sequences(rng: Generator, apes: list[Ape], frame_count: int) -> None:
    """Append an action to the shortest sequence until all reach `frame_count`. No action is truncated."""
    activities = _iter_shuffled_activities(rng)
    while True:
        ape = min(apes, key=lambda ape: ape.action_sequence.frame_count)
        sequence = ape.action_sequence
        if sequence.frame_count >= frame_count:
            return
        sequence.append_action(actions.make_resting(rng, round(rng.uniform(*REST_SECONDS) * FPS)))
        is_walk = rng.random() < WALK_PROBABILITY
        action = _make_round_trip(rng, ape) if is_walk else next(activities)(rng, ape.age)
        end_frame = sequence.frame_count + action.frame_count
        if end_frame < frame_count and not _has_overlapping_call(action, ape, apes):
            sequence.append_action(action)


def _iter_shuffled_activities(rng: Generator) -> Iterator[Activity]:
    activities = list(Counter(ACTIVITY_COUNTS).elements())
    while True:
        yield from (activities[index] for index in rng.permutation(len(activities)))


def _has_overlapping_call(action: Action, caller: Ape, apes: list[Ape]) -> bool:
    """Whether `action`, appended to `caller`, overlaps a pant-hoot. Each frame must have one phase."""
    new_phases = [
        event.shift_frames(caller.action_sequence.frame_count)
        for event in action.events
        if event.name in actions.PHASE_SECONDS
    ]
    old_phases = [
        event for ape in apes for event in ape.action_sequence.events if event.name in actions.PHASE_SECONDS
    ]
    return any(new.start <= old.end and old.start <= new.end for new in new_phases for old in old_phases)


def _make_round_trip(rng: Generator, ape: Ape) -> Action:
    """Return a walk towards the centre and back. It often crosses a neighbour, which tests trackers."""
    distance_x = rng.uniform(60, 140) * (1 if ape.position.real < WIDTH / 2 else -1)
    turning_point = complex(distance_x, ape.position.imag - (HEIGHT - 6)) / ape.standing_height
    action = actions.make_walking(0, turning_point, ape.anvil_side)
    action.append_action(actions.make_walking(turning_point, 0, ape.anvil_side))
    action.move_to_pose(poses.SIT, 8)
    return action


def _make_offscreen_cracking(rng: Generator, frame_count: int) -> Action:
    offscreen = Action()
    # The first pause is already under way, so that short recordings have off-screen cracking too.
    pause_seconds = rng.uniform(0, min(frame_count / FPS, OFFSCREEN_PAUSE_SECONDS[1]))
    while True:
        offscreen.frame_count += round(pause_seconds * FPS)
        action = actions.make_nut_cracking(rng, "adult")
        cracking = action.events[0]
        if offscreen.frame_count + cracking.end + FPS // 5 >= frame_count:
            return offscreen
        strikes = [event for event in action.audio_events if event.name == "strike"]
        offscreen.append_action(
            Action(events=[cracking], audio_events=strikes, frame_count=action.frame_count)
        )
        pause_seconds = rng.uniform(*OFFSCREEN_PAUSE_SECONDS)
