"""Analysis of arrays, and results as pandas tables, for scripts and notebooks."""

import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import cv2
import numpy as np

from livetrack.acquire.arrays import open_array
from livetrack.analysis.sources import open_recording_source
from livetrack.core.arrays import GreyImage
from livetrack.core.summary import PERCENTAGE_KEYS, Summary
from livetrack.errors import ConfigurationError, FileFormatError
from livetrack.palette import GRADE_COLOURS, GRADE_LABELS
from livetrack.pipeline.preset import PresetLike, resolve_preset
from livetrack.pipeline.result_source import ProgressCallback, consume_results
from livetrack.report.templates import get_template
from livetrack.store.files import wrap_write_errors
from livetrack.store.result_files import list_table_file_names
from livetrack.store.results import ResultsReader
from livetrack.store.run.export import export_run, is_exported
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.tables.output import MemoryOutput
from livetrack.store.tables.tables import SUMMARY_FILE_NAME, Tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """The results of one recording, in memory. `analyze_array` and `load_results` return it."""

    summary: Summary
    """The contents of summary.json."""
    tables: Mapping[str, DataFrame]
    """Each CSV file by its name without the suffix, such as `time_course` or `fluorescence`."""
    thumbnails: Mapping[int, GreyImage]
    """An 8-bit image of each field, by the field's index."""

    @classmethod
    def read_directory(cls, directory: Path) -> Self:
        """Read a results directory."""
        results = ResultsReader(directory)
        if not (directory / "points.csv").exists() and "recordings" in results.summary:
            raise FileFormatError(
                f"{directory} pools several recordings; load the subdirectory of one of them."
            )
        names = [name for name in list_table_file_names(directory) if (directory / name).exists()]
        with results.wrap_read_errors():
            return cls._parse_files(
                results.summary, names, lambda name: (directory / name).open("rb")
            )

    @classmethod
    def _parse_files(
        cls, summary: Summary, names: Iterable[str], open_file: Callable[[str], BinaryIO]
    ) -> Self:
        import pandas as pd

        tables, thumbnails = {}, {}
        for name in dict.fromkeys(["points.csv", "tracks.csv", *names]):
            if name.endswith(".csv"):
                with open_file(name) as file:
                    tables[name.removesuffix(".csv")] = pd.read_csv(
                        file, dtype={"grade": "str"}, keep_default_na=False, na_values=""
                    )
        for entry in summary["pictures"]:
            with open_file(name := Path(entry["file"]).name) as file:
                thumbnails[entry["field"]] = _decode_png(file.read(), name)
        return cls(summary, tables, thumbnails)

    @property
    def points(self) -> DataFrame:
        """The position of each cell in each frame, as in points.csv."""
        return self.tables["points"]

    @property
    def tracks(self) -> DataFrame:
        """The grade and kinematics of each track, as in tracks.csv."""
        return self.tables["tracks"]

    def plot(self, ax: Axes | None = None, *, field: int | None = None) -> Axes:
        """Draw a field's tracks on its image, coloured by grade, in sample coordinates.

        Args:
            ax: The Matplotlib axes to draw on; by default those of a new figure.
            field: Index of the field; by default the first.
        """
        from matplotlib import pyplot
        from matplotlib.collections import LineCollection

        points, field = self._select_field(field)
        if ax is None:
            ax = pyplot.subplots(figsize=(8, 6), layout="constrained")[1]
        self._draw_thumbnail(ax, field)
        grades = points.track_id.map(self.tracks.set_index("track_id").grade).fillna("")
        for name, grade_points in points.groupby(grades):
            grade = str(name) or None
            paths = [xy.to_numpy() for _, xy in grade_points.groupby("track_id")[["x_um", "y_um"]]]
            colour = GRADE_COLOURS[grade]
            ax.add_collection(LineCollection(paths, colors=colour, linewidths=1))
            ends_um = np.array([path[-1] for path in paths])
            ax.scatter(ends_um[:, 0], ends_um[:, 1], s=12, color=colour, label=GRADE_LABELS[grade])
        if not ax.yaxis_inverted():
            ax.invert_yaxis()
        ax.set(xlabel="x (µm)", ylabel="y (µm)", aspect="equal")
        if len(points):
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return ax

    def __repr__(self) -> str:
        motile_pct = self.summary["motile_pct"]
        motility = "" if motile_pct is None else f", {motile_pct:.0f}% motile"
        return f"<Analysis: {self.summary['frames']} frames, {len(self.tracks)} tracks{motility}>"

    def _repr_html_(self) -> str:
        return get_template("notebook.html").render(
            summary=self.summary, percentage_keys=PERCENTAGE_KEYS, tables=self.tables
        )

    def _select_field(self, field: int | None) -> tuple[DataFrame, int | None]:
        """Return the points of a field, or all of them if no field was counted, and its index."""
        entries = {entry["field"]: entry for entry in self.summary["fields"]}
        if field is not None and field not in entries:
            raise ConfigurationError(f"`field` is {field}, but the fields are {list(entries)}.")
        field = next(iter(entries), None) if field is None else field
        points = self.points
        if field is not None:
            start_s = entries[field]["start_s"]
            points = points[points.t_s.between(start_s, start_s + entries[field]["duration_s"])]
        if "x_um" not in points:  # Older results have only positions on the sensor.
            unit_um = self.summary["um_per_px"] or 1
            points = points.assign(x_um=points.x_px * unit_um, y_um=points.y_px * unit_um)
        return points, field

    def _draw_thumbnail(self, ax: Axes, field: int | None) -> None:
        for entry in self.summary["pictures"]:
            if entry["field"] == (field or 0):
                stage_um = entry["stage_um"] if "x_um" in self.points else (0, 0)
                left_px, top_px = entry["left_px"], entry["top_px"]
                edges_px = left_px, left_px + entry["width_px"], top_px + entry["height_px"], top_px
                extent_um = np.multiply(edges_px, entry["um_per_px"]) + np.repeat(stage_um, 2)
                ax.imshow(self.thumbnails[entry["field"]], cmap="gray", extent=tuple(extent_um))


def analyze_array(
    stack: Any,
    *,
    fps: float | None = None,
    um_per_px: float | None = None,
    preset: PresetLike = "human",
    axes: str | None = None,
    channel: int | str | None = None,
    channel_names: Sequence[str] | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Analysis:
    """Analyse a time series as `analyze` would, in memory, without writing a file.

    Args:
        stack: A NumPy, dask, Zarr or xarray array of integers or floats, or a list of images.
        fps: Frame rate. It is required unless an xarray has a time coordinate with a unit.
        um_per_px: Pixel size. It is required unless an xarray's x coordinate has `units`.
        preset: Analysis settings, or the name or path of a preset.
        axes: A letter for each dimension, such as "TCYX". By default, an xarray's dimension names
            or else the shape determine them.
        channel: Index or name of the channel to track, if there are several. The others are
            measured as fluorescence.
        channel_names: A name for each channel; by default an xarray's channel coordinate.
        threads: Number of threads for detection, or None for the default.
        progress: Called after each frame with the number of frames analysed and the total.

    Raises:
        InputError: An argument is invalid or missing, or the `notebook` extra is not installed.
    """
    _check_extra_installed()
    preset = resolve_preset(preset)
    recording = open_array(
        stack, fps=fps, um_per_px=um_per_px, axes=axes, channel=channel, channel_names=channel_names
    )
    output = MemoryOutput()
    with recording, open_recording_source(recording, preset, threads) as source:
        tables = Tables(output, preset, fps=recording.fps)
        try:
            if read_error := consume_results(source, [tables.add], progress=progress).read_error:
                raise read_error
            tables.close(
                source.finish_tracks(), trailing_repeat_count=recording.trailing_repeat_count
            )
        finally:
            tables.discard_results()
    # Parsing the files' contents makes the result equal to a stored one.
    files = output.files
    summary = json.loads(files[SUMMARY_FILE_NAME])
    return Analysis._parse_files(summary, files, lambda name: BytesIO(files[name]))


def load_results(directory: Path | str) -> Analysis:
    """Read the results that `analyze` or a live run wrote.

    A run whose tables are absent or outdated, such as one in progress, is evaluated in full, and
    is not modified.

    Raises:
        InputError: The directory has no results, or the `notebook` extra is not installed.
    """
    _check_extra_installed()
    directory = Path(directory)
    if not is_run_directory(directory) or is_exported(directory):
        return Analysis.read_directory(directory)
    with _create_temporary_directory() as output_directory:
        export_run(directory, output_directory)
        return Analysis.read_directory(Path(output_directory))


def _create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    with wrap_write_errors(Path(tempfile.gettempdir())):
        return tempfile.TemporaryDirectory(prefix="livetrack-")


def _decode_png(content: bytes, name: str) -> GreyImage:
    encoded = np.frombuffer(content, np.uint8)
    if not content or (image := cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)) is None:
        raise ValueError(f"{name} is damaged")
    return image


def _check_extra_installed() -> None:
    if not (find_spec("pandas") and find_spec("matplotlib")):
        raise ConfigurationError(
            'This needs pandas and Matplotlib; install livetrack with its "notebook" extra.'
        )
