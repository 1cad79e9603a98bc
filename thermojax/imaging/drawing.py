"""Drawing of boxes, landmarks and attributes on images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from thermojax.imaging.color import RgbImage
from thermojax.imaging.thermal import scale_to_display

FOUND = (60, 255, 90)
TRUE = (255, 90, 200)


def stretch_contrast(image: np.ndarray) -> RgbImage:
    """Maps one or three channels to uint8 RGB, with the minimum black and the maximum white."""
    levels = scale_to_display(image.astype(np.float32)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(levels), (*image.shape[:2], 3)))


def draw_faces(
    image: RgbImage, faces: Sequence[Mapping[str, Any]], color: tuple[int, int, int] = FOUND
) -> RgbImage:
    """Draws whichever of `box`, `landmarks` and `attribute` each face has."""
    canvas = Image.fromarray(image)
    line_width = max(1, round(max(image.shape) / 500))
    draw = ImageDraw.Draw(canvas)
    for face in faces:
        for x, y in face.get("landmarks", ()):
            draw.ellipse((x - line_width, y - line_width, x + line_width, y + line_width), color)
        if "box" in face:
            draw.rectangle(list(face["box"]), outline=color, width=line_width)
        if "attribute" in face:
            corner = np.maximum(face.get("box", (0, 0))[:2], 0) + 2 * line_width
            style: Any = {
                "font_size": 13 * line_width,
                "stroke_width": line_width,
                "stroke_fill": "black",
            }
            draw.text(tuple(corner), face["attribute"], color, **style)
    return np.asarray(canvas)
