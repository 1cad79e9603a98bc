"""Self-contained HTML pages, built from a few kinds of section. All text is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from thermojax import storage
from thermojax.imaging.color import RgbImage
from thermojax.imaging.images import encode_png

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)


class Figure(NamedTuple):
    caption: str
    data_url: str


class Section(NamedTuple):
    """A heading over any of: text, a table whose first row is its header, and figures."""

    heading: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    figures: Sequence[Figure] = ()


def _encode_data_url(subtype: str, content: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def create_image_figure(caption: str, image: RgbImage) -> Figure:
    return Figure(caption, _encode_data_url("png", encode_png(image)))


def split_sample_grid(sample_grid: RgbImage, row_labels: Sequence[str]) -> list[RgbImage]:
    """Returns one image per label, or none if the labels do not divide the height evenly."""
    if not row_labels or len(sample_grid) % len(row_labels):
        return []
    return np.vsplit(sample_grid, len(row_labels))


def create_curves_figure(curves: Mapping[str, Mapping[int, float]]) -> Figure:
    """Plots each curve against the training step."""
    import matplotlib.figure

    row_count = -(-len(curves) // 4)
    figure = matplotlib.figure.Figure((11, 2.1 * row_count), layout="constrained")
    for index, (name, points) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(row_count, 4, index)
        axes.plot(*zip(*sorted(points.items()), strict=True), ".-" if len(points) < 30 else "-")
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    return _render_svg(figure)


def create_bands_figure(plots: Sequence[Mapping[str, Sequence[Sequence[Any]]]]) -> Figure:
    """Plots fractions with their confidence intervals.

    Args:
        plots: For each plot, a table per line label: a header, then rows of (x, y, low, high).
    """
    import matplotlib.figure

    figure = matplotlib.figure.Figure((11, 3.6), layout="constrained")
    for axes, lines in zip(figure.subplots(1, len(plots), squeeze=False)[0], plots, strict=True):
        for name, table in lines.items():
            header = table[0]
            x, y, low, high = zip(*table[1:], strict=True)
            axes.plot(x, y, ".-", label=name)
            axes.fill_between(x, low, high, alpha=0.2)
        scale = "log" if x[0] < 1 else "linear"
        axes.set(xlabel=header[0], ylabel=header[1], ylim=(0, 1.02), xscale=scale)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower right", frameon=False)
    return _render_svg(figure)


def _render_svg(figure: Any) -> Figure:
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return Figure("", _encode_data_url("svg+xml", file.getvalue()))


def format_metric(name: str, value: float | None) -> str:
    """Formats a metric with two decimals for PSNR and MAE, and otherwise three."""
    if value is None:
        return ""
    return f"{value:.2f}" if name.endswith(("psnr", "mae")) else f"{value:.3f}"


def write_page(path: storage.Path, title: str, notes: str, sections: Sequence[Section]) -> None:
    page = _TEMPLATES.get_template("report.html").render(
        title=title, notes=notes, sections=sections
    )
    storage.write_atomically(path, page, private=True)
