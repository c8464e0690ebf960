"""The forest: a backdrop behind the apes, and leaves and rain in front of them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter

from chimpbench.synthetic import poses
from chimpbench.synthetic.scene import HEIGHT, WIDTH, Ape, Scene
from chimpbench.synthetic.sites import Colour

# Pillow does not smooth edges, so shapes are drawn larger and then reduced.
OVERSAMPLING = 2
HORIZON_Y = 104
FOLIAGE_PROBABILITY = 0.3
OCCLUDER_LEAF_COUNT_RANGE = (20, 50)
OCCLUDER_PIXELS = 84
LEAF_POLYGON = np.array([-1, -0.4 + 0.36j, 0.3 + 0.33j, 1, 0.3 - 0.33j, -0.4 - 0.36j])


class FoliageOccluder(NamedTuple):
    """Leaves that sway in front of the apes.

    Attributes:
        positions: Shape (frames, 2), the x and y of the image's top left corner.
    """

    image: Image.Image
    positions: np.ndarray


def apply_lighting(colour: ArrayLike, light: ArrayLike) -> Colour:
    """Return `colour` multiplied by `light`, which is one factor or one for each RGB channel."""
    red, green, blue = (min(int(value), 255) for value in np.multiply(colour, light).tolist())
    return red, green, blue


def draw_backdrop(rng: Generator, scene: Scene, light: np.ndarray) -> Image.Image:
    """Return the forest, the ground, and each ape's tree and anvil, at `OVERSAMPLING` times the size."""
    site = scene.site
    image = Image.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING), apply_lighting(site.leaves, 0.6))
    draw = ImageDraw.Draw(image)
    _draw_leaves(
        rng, draw, _sample_points(rng, 500, 0, HORIZON_Y), apply_lighting(site.leaves, 0.85), length=9
    )
    for x in rng.uniform(0, WIDTH, 9):
        tree_line = np.array([x + rng.normal(0, 6), x + HORIZON_Y * 1j])
        colour = apply_lighting(site.bark, rng.uniform(0.5, 0.8))
        draw.line(_to_coordinates(tree_line), colour, int(rng.integers(4, 14)))
    ground = np.array([0, WIDTH, WIDTH + HEIGHT * 1j, HEIGHT * 1j]) + HORIZON_Y * 1j
    draw.polygon(_to_coordinates(ground), site.soil)
    _draw_leaves(
        rng, draw, _sample_points(rng, 500, HORIZON_Y, HEIGHT), apply_lighting(site.soil, 0.92), length=3
    )
    _draw_leaves(rng, draw, _sample_points(rng, 500, HORIZON_Y - 32, HORIZON_Y + 4), site.leaves, length=6)
    image = image.filter(ImageFilter.BoxBlur(1))
    draw = ImageDraw.Draw(image)
    for ape in sorted(scene.apes, key=lambda ape: ape.position.imag):
        _draw_tree(rng, draw, ape, site.bark)
    for ape in scene.apes:
        _draw_anvil(rng, draw, ape)
    _draw_leaves(rng, draw, _sample_points(rng, 220, -5, 22), apply_lighting(site.leaves, 1.1), length=8)
    light_pattern = Image.fromarray(rng.uniform(0.82, 1.15, (9, 12)).astype(np.float32))
    shade = np.asarray(light_pattern.resize(image.size, Image.Resampling.BICUBIC))[..., None] * light
    return Image.fromarray((np.asarray(image) * shade).clip(0, 255).astype(np.uint8))


def generate_foliage(rng: Generator, scene: Scene, light: np.ndarray) -> list[FoliageOccluder]:
    """Return an occluder in front of some of the apes, on the side of the anvil or of the tree."""
    occluders = []
    for ape in scene.apes:
        if rng.random() < FOLIAGE_PROBABILITY:
            image = Image.new("RGBA", (OCCLUDER_PIXELS * OVERSAMPLING,) * 2)
            count = rng.integers(*OCCLUDER_LEAF_COUNT_RANGE)
            image_centre = OCCLUDER_PIXELS * (0.5 + 0.5j)
            radii = 30 * np.sqrt(rng.random(count))
            leaf_centres = image_centre + radii * np.exp(2j * np.pi * rng.random(count))
            draw = ImageDraw.Draw(image)
            for leaf_centre in leaf_centres[::4]:
                twig = _to_coordinates(np.array([image_centre + 20j, leaf_centre]))
                draw.line(twig, apply_lighting(scene.site.bark, light * 0.5), 2)
            _draw_leaves(rng, draw, leaf_centres, apply_lighting(scene.site.leaves, light), length=9)
            offset = rng.choice([-0.3, 0.3]) - 1j * rng.uniform(0.3, 0.55)
            centre = ape.position + ape.standing_height * offset
            cycles = np.arange(scene.frame_count)[:, None] / rng.uniform((130, 40), (260, 70)) + rng.random(2)
            positions = centre - image_centre + np.sin(2 * np.pi * cycles) @ (12, 2 + 2j)
            pixels = np.stack([positions.real, positions.imag], axis=1).round().astype(int)
            occluders.append(FoliageOccluder(image.reduce(OVERSAMPLING), pixels))
    return occluders


def generate_rain_masks(rng: Generator, count: int = 11) -> list[Image.Image]:
    """Return the alpha masks of falling rain, for a loop of `count` frames."""
    masks = [Image.new("L", (WIDTH, HEIGHT), 14) for _ in range(count)]
    for mask in masks:
        draw = ImageDraw.Draw(mask)
        for drop in _sample_points(rng, 70, -10, HEIGHT):
            draw.line((drop.real, drop.imag, drop.real - 2, drop.imag + 13), int(rng.integers(50, 120)))
    return masks


def _draw_tree(rng: Generator, draw: ImageDraw.ImageDraw, ape: Ape, bark: Colour) -> None:
    """Draw a tree whose buttress passes through the point where the ape's hands land."""
    edge = poses.BUTTRESS + 0.02
    profile = np.array([-0.34 + 0.04j, -0.2 + 0.2j, -0.12 + edge.imag * 1j, -0.09 + 1j, -0.08 + 2.6j])
    axis = edge.real + 0.12

    def to_canvas(points: np.ndarray) -> list[float]:
        return _to_coordinates(
            ape.position + ape.standing_height * (-ape.anvil_side * (axis + points.real) - 1j * points.imag)
        )

    colour = apply_lighting(bark, rng.uniform(0.85, 1.05))
    draw.polygon(to_canvas(np.concatenate([profile, -profile[::-1].conj()])), colour)
    for relative_x in rng.uniform(-1, 1, 12):
        groove = to_canvas(relative_x * profile.real + 1j * profile.imag)
        draw.line(groove, apply_lighting(colour, rng.uniform(0.7, 1.1)), 3)


def _draw_anvil(rng: Generator, draw: ImageDraw.ImageDraw, ape: Ape) -> None:
    offset = complex(ape.anvil_side * poses.ANVIL.real, -poses.ANVIL.imag)
    centre = ape.position + ape.standing_height * offset
    for shell in centre + rng.normal(0, 7, 9) + 1j * rng.uniform(3, 9, 9):
        draw.ellipse(_to_coordinates(np.array([shell - 1.3 - 1j, shell + 1.3 + 1j])), (104, 68, 42))
    half_size = ape.standing_height * (0.11 + 0.05j)
    draw.ellipse(
        _to_coordinates(np.array([centre - half_size, centre + half_size])), (128, 128, 130), (84, 84, 88), 2
    )


def _draw_leaves(
    rng: Generator, draw: ImageDraw.ImageDraw, leaf_centres: np.ndarray, colour: Colour, length: float
) -> None:
    count = len(leaf_centres)
    transforms = length * rng.uniform(0.6, 1.2, count) * np.exp(2j * np.pi * rng.random(count))
    lights = rng.uniform(0.7, 1.25, (count, 1)) * rng.uniform(0.94, 1.06, (count, 3))
    for leaf, light in zip(leaf_centres[:, None] + transforms[:, None] * LEAF_POLYGON, lights, strict=True):
        draw.polygon(_to_coordinates(leaf), apply_lighting(colour, light))


def _sample_points(rng: Generator, count: int, top: float, bottom: float) -> np.ndarray:
    return rng.uniform(0, WIDTH, count) + 1j * rng.uniform(top, bottom, count)


def _to_coordinates(points: np.ndarray) -> list[float]:
    """Return complex frame positions as Pillow's `x, y, x, y, ...` on the oversampled image."""
    return (points * OVERSAMPLING).view(float).tolist()
