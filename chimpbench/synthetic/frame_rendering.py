"""Rendering the frames of a recording."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from chimpbench.synthetic.ape_rendering import ApeSprite, Stroke
from chimpbench.synthetic.scene import Scene
from chimpbench.synthetic.scenery import (
    OVERSAMPLING,
    apply_lighting,
    draw_backdrop,
    generate_foliage,
    generate_rain_masks,
)

EXPOSURE_RANGE = (0.88, 1.1)
RAIN_LIGHT_FACTOR = 0.85
RAIN_COLOUR = (214, 222, 230)


def draw_frames(rng: Generator, scene: Scene, sprites: list[ApeSprite]) -> Iterator[Image.Image]:
    """Yield each frame as an RGB image."""
    light = (
        np.array(scene.site.light) * rng.uniform(*EXPOSURE_RANGE) * (RAIN_LIGHT_FACTOR if scene.rain else 1)
    )
    backdrop = draw_backdrop(rng, scene, light)
    foliage = generate_foliage(rng, scene, light)
    rain_masks = generate_rain_masks(rng) if scene.rain else []
    renderers = [[_StrokeRenderer(stroke, light) for stroke in sprite.strokes] for sprite in sprites]
    depth_order = np.argsort([sprite.ground_y for sprite in sprites], axis=0).T
    for frame_index in range(scene.frame_count):
        canvas = backdrop.copy()
        draw = ImageDraw.Draw(canvas)
        for ape_index in depth_order[frame_index]:
            for renderer in renderers[ape_index]:
                renderer.draw_frame(draw, frame_index)
        image = canvas.reduce(OVERSAMPLING)
        for occluder in foliage:
            image.paste(occluder.image, tuple(occluder.positions[frame_index].tolist()), occluder.image)
        if rain_masks:
            image.paste(RAIN_COLOUR, mask=rain_masks[frame_index % len(rain_masks)])
        yield image


class _StrokeRenderer:
    """Draws a stroke, whose canvas coordinates and lit colour are precomputed for all frames."""

    def __init__(self, stroke: Stroke, light: np.ndarray) -> None:
        self.colour = apply_lighting(stroke.colour, light)
        self.points = np.stack([stroke.points.real, stroke.points.imag], axis=-1) * OVERSAMPLING
        self.radii = (stroke.radius * OVERSAMPLING).tolist()

    def draw_frame(self, draw: ImageDraw.ImageDraw, frame_index: int) -> None:
        if (radius := self.radii[frame_index]) < 1:
            return
        points = self.points[frame_index].tolist()
        if len(points) > 1:
            draw.line([value for point in points for value in point], self.colour, int(2 * radius))
        for x, y in points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), self.colour)
