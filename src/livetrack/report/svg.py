"""The geometry of a small chart, which the `plots` macro in figures.html renders as SVG."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.report.labels import floor_to_125_series

# Size of the area between the axes, in SVG units.
PLOT_WIDTH = 170
PLOT_HEIGHT = 84


class PlotAxis:
    """An axis that covers the range from `low` to `high`, extended to ticks unless `is_exact`."""

    def __init__(self, label: str, low: float, high: float, *, is_exact: bool = False) -> None:
        span = high - low or 1
        self.label = label
        self.tick_step = floor_to_125_series(span / 2.5)
        self.low = self.tick_step * math.floor(low / self.tick_step)
        self.high = self.tick_step * math.ceil((low + span) / self.tick_step - 1e-9)
        if is_exact:
            self.low, self.high = low, low + span

    def normalize_values(self, values: FloatArray) -> FloatArray:
        """Map values to fractions of the axis length, from 0 to 1."""
        return (values - self.low) / (self.high - self.low)

    def list_ticks(self) -> list[tuple[float, str]]:
        """List each tick's fraction of the axis length, and its label."""
        first_index = math.ceil(self.low / self.tick_step - 1e-6)
        last_index = math.floor(self.high / self.tick_step + 1e-6)
        values = self.tick_step * np.arange(first_index, last_index + 1, dtype=float)
        fractions = self.normalize_values(values).tolist()
        return list(zip(fractions, map(_format_tick_label, values), strict=True))


class SvgPath(NamedTuple):
    """One SVG path element."""

    kind: Literal["bars", "line", "dots"]
    colour: str
    commands: str
    """Value of the `d` attribute."""


class Plot:
    """Bars, lines and dots between two axes. All coordinates are in the units of the axes.

    Attributes:
        paths: The drawn elements, in order.
        key: The legend, as a CSS colour for each name.
        png_base64: An image that fills the area between the axes, if any.
    """

    width = PLOT_WIDTH
    height = PLOT_HEIGHT

    def __init__(self, x: PlotAxis, y: PlotAxis) -> None:
        self.x = x
        self.y = y
        self.paths: list[SvgPath] = []
        self.key: dict[str, str] = {}
        self.png_base64: str | None = None

    def add_bars(
        self, edges: FloatArray, bottoms: FloatArray, tops: FloatArray, colour: str
    ) -> None:
        """Add a bar between each pair of consecutive edges.

        Args:
            edges: (n + 1,) x coordinates.
            bottoms: (n,) y coordinate at which each bar starts.
            tops: (n,) y coordinate at which each bar ends.
            colour: CSS colour.
        """
        corners = zip(
            self._to_svg_coordinates(edges[:-1], bottoms),
            self._to_svg_coordinates(edges[1:], tops),
            strict=True,
        )
        commands = "".join(
            f"M{left} {bottom}H{right}V{top}H{left}z"
            for (left, bottom), (right, top) in corners
            if bottom != top
        )
        self.paths.append(SvgPath("bars", colour, commands))

    def add_line(self, x: FloatArray, y: FloatArray, colour: str, name: str | None = None) -> None:
        """Add a line that has gaps where `y` is NaN. A `name` adds it to the legend."""
        commands = []
        operator = "M"
        for svg_x, svg_y in self._to_svg_coordinates(x, y):
            if not math.isnan(svg_y):
                commands.append(f"{operator}{svg_x} {svg_y}h0")
            operator = "M" if math.isnan(svg_y) else "L"
        self.paths.append(SvgPath("line", colour, "".join(commands)))
        if name:
            self.key[name] = colour

    def add_dots(self, x: FloatArray, y: FloatArray, colour: str) -> None:
        """Add a dot at each (x, y)."""
        commands = "".join(f"M{svg_x} {svg_y}h0" for svg_x, svg_y in self._to_svg_coordinates(x, y))
        self.paths.append(SvgPath("dots", colour, commands))

    def _to_svg_coordinates(self, x: FloatArray, y: FloatArray) -> Iterable[tuple[float, float]]:
        svg_x = PLOT_WIDTH * self.x.normalize_values(x)
        svg_y = PLOT_HEIGHT * (1 - self.y.normalize_values(y))
        return zip(svg_x.round(1).tolist(), svg_y.round(1).tolist(), strict=True)


def _format_tick_label(value: float) -> str:
    for magnitude, prefix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= magnitude:
            return f"{value / magnitude:.6g}{prefix}"
    return f"{round(value, 9):z.6g}"
