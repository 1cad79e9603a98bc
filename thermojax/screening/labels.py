"""Rendering of a screened frame, with each face's decision as a text label."""

from collections.abc import Sequence

from thermojax.imaging.color import RgbImage
from thermojax.imaging.drawing import draw_faces, stretch_contrast
from thermojax.imaging.images import resize_image
from thermojax.imaging.thermal import Thermal
from thermojax.screening.association import Route
from thermojax.screening.visits import Event

_WIDTH = 640
_COLORS = {"normal": (60, 255, 90), "elevated": (255, 70, 60)}
_UNDECIDED_COLOR = (255, 210, 80)


def _format_label(face: Event) -> str:
    lines = [face["decision"], face["reason"]]
    if face.get("skin_celsius") is not None:
        lines += [
            f"skin {face['skin_celsius']:.1f} °C",
            f"core about {face['core_celsius']:.1f} °C",
        ]
    if face.get("relative_kelvin") is not None:
        lines.append(f"{face['relative_kelvin']:+.1f} K on others")
    return "\n".join(filter(None, lines)).replace("_", " ")


def render_preview(thermal: Thermal) -> RgbImage:
    """Renders the frame in grayscale, over the temperature range that the networks receive."""
    return stretch_contrast(Route.prepare_frame(thermal).values)


def render_decisions(thermal: Thermal, faces: Sequence[Event]) -> RgbImage:
    height, width = thermal.values.shape
    scale = _WIDTH / width
    image = resize_image(render_preview(thermal), round(height * scale), _WIDTH)
    for face in faces:
        annotation = {
            "box": [scale * coordinate for coordinate in face["box"]],
            "attribute": _format_label(face),
        }
        image = draw_faces(image, [annotation], _COLORS.get(face["decision"], _UNDECIDED_COLOR))
    captions = [{"attribute": "SIMULATED"}] if thermal.simulated else []
    return draw_faces(image, captions, _UNDECIDED_COLOR)
