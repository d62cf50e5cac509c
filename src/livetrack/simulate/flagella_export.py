"""The files with the true flagella of a simulation."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from livetrack.flagellum.records import POINT_SPACING_UM, FlagellumTraces
from livetrack.simulate.simulation import Simulation
from livetrack.store.centrelines import (
    TRUE_CENTRELINES_FILE_NAME,
    TRUE_FLAGELLA_FILE_NAME,
    CentrelineArray,
    encode_centrelines,
    write_centrelines,
)


def write_true_flagella(simulation: Simulation, duration_s: float, directory: Path) -> None:
    """Write each cell's centreline in each frame, and a table with a row per track."""
    point_count = int(simulation.max_flagellum_length_um / POINT_SPACING_UM) + 1
    lines: dict[int, str] = {}

    def iter_frame_rows() -> Iterator[CentrelineArray]:
        frames = zip(simulation.iter_times(duration_s), simulation.truths(duration_s), strict=True)
        for frame_index, (t_s, truth) in enumerate(frames):
            flagella = simulation.compute_flagella(t_s)
            columns = truth.on_paper.beat_hz, flagella.length_um, flagella.wavelength_um
            for row in np.flatnonzero(truth.id >= len(lines)):
                lines[truth.id[row]] = ",".join(f"{column[row]:.5g}" for column in columns)
            traces = FlagellumTraces(
                frame=frame_index,
                t_s=t_s,
                stage_um=(0.0, 0.0),
                id=truth.id,
                xy_um=flagella.xy_um,
                length_um=flagella.length_um.astype(np.float32),
                confidence=np.ones(len(truth), np.float32),
                is_truncated=np.zeros(len(truth), np.bool_),
            )
            yield encode_centrelines(traces, point_count)

    with (directory / TRUE_CENTRELINES_FILE_NAME).open("wb") as file:
        write_centrelines(file, iter_frame_rows(), point_count)
    with (directory / TRUE_FLAGELLA_FILE_NAME).open("w", encoding="utf-8", newline="") as text:
        text.write("track_id,beat_hz,length_um,wavelength_um\n")
        text.writelines(f"{track_id},{line}\n" for track_id, line in lines.items())
