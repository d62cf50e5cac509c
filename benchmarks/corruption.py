"""Export of a run with one random byte changed: python -m benchmarks.corruption [--count N].

Each export must equal, byte for byte, that of an undamaged run without at most one block.
"""

import random
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import msgspec
import numpy as np
import typer

from benchmarks.tables import print_table
from livetrack.core.frame import Frame
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.result import Result
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.run import format_1
from livetrack.store.run.export import export_run
from livetrack.store.run.frame_writer import FrameWriter
from livetrack.store.run.journal import JournalWriter
from livetrack.store.run.reader import Run
from livetrack.store.run.settings import StoreSettings

SCENE = Scene(width_px=192, height_px=128, cells=10, debris=3, fps=30)
DURATION_S = 3
BLOCK_FRAMES = 6
FILE_NAMES = ("results.bin", "results.idx", "frames.bin", "frames.idx")


def write_run(
    directory: Path, results: Sequence[Result], frames: Sequence[Frame], unsaved: range = range(0)
) -> None:
    """Write a finished run, as if a slow disk had dropped the results of the frames `unsaved`."""
    directory.mkdir()
    journal = JournalWriter(directory / format_1.RESULTS_JOURNAL_NAME)
    for block in batched(results, BLOCK_FRAMES, strict=True):
        if block[0].frame not in unsaved:
            journal.append_block(block[0].frame, block[-1].frame, format_1.encode_results(block))
    journal.close()
    frame_writer = FrameWriter(directory, StoreSettings(keep_free_mb=0))
    for frame in frames:
        frame_writer.append_frame(frame)
    frame_writer.close_segment()
    frame_writer.close()
    header = format_1.RunHeader(
        started="",
        recording=None,
        profile=None,
        preset={},
        rules=None,
        versions={},
        resumed=(unsaved.stop,) if unsaved else (),
    )
    footer = format_1.RunFooter(frames=len(results), lost=0, unsaved=len(unsaved), complete=True)
    (directory / format_1.HEADER_FILE_NAME).write_bytes(msgspec.json.encode(header))
    (directory / format_1.FOOTER_FILE_NAME).write_bytes(msgspec.json.encode(footer))


def export_contents(run_directory: Path) -> tuple[dict, set[str]]:
    """Export a run. Return its tables and its summary without flags, and the flags' codes."""
    with tempfile.TemporaryDirectory() as directory:
        summary = export_run(run_directory, directory)
        tables = {path.name: path.read_bytes() for path in Path(directory).glob("*.csv")}
    return tables | summary | {"flags": None}, {flag["code"] for flag in summary["flags"]}


def read_intact_data(run_directory: Path, frames: Sequence[Frame]) -> tuple[range, int]:
    """Check sequential and random access. Return the lost results, and the lost frames' number."""
    with Run(run_directory) as run:
        indices = [result.frame for result in run.results()]
        assert all(run.result(index).frame == index for index in indices[:: BLOCK_FRAMES - 1])
        recorded_frames = list(run.recorded_frames())
        for frame in recorded_frames:
            expected = frames[frame.index]
            assert (frame.times_s, frame.capture) == (expected.times_s, expected.capture)
            assert np.array_equal(frame.pixels, expected.pixels)
            assert run.frame(frame.index).index == frame.index
    lost_indices = sorted(set(range(len(frames))) - set(indices))
    lost_range = range(lost_indices[0], lost_indices[-1] + 1) if lost_indices else range(0)
    return lost_range, len(frames) - len(recorded_frames)


def count_lost_blocks(directory: Path, count: int, seed: int) -> Counter[tuple[str, int]]:
    """Verify `count` corruptions. Return their numbers by file name and number of lost blocks."""
    rng = random.Random(seed)
    frames = list(Simulation(SCENE).frames(DURATION_S))
    pipeline = Pipeline(threads=1)
    results = [pipeline.step(frame) for frame in frames]
    pipeline.finish()
    run_directory = directory / "run"
    write_run(run_directory, results, frames)
    expected_exports = {range(0): export_contents(run_directory)[0]}
    outcomes: Counter[tuple[str, int]] = Counter()
    for index in range(count):
        path = run_directory / FILE_NAMES[index % len(FILE_NAMES)]
        original = path.read_bytes()
        damaged = bytearray(original)
        damaged[rng.randrange(len(damaged))] ^= rng.randrange(1, 256)
        path.write_bytes(damaged)
        lost_range, lost_frame_count = read_intact_data(run_directory, frames)
        if lost_range not in expected_exports:
            reference_directory = directory / f"without_{lost_range.start}_{lost_range.stop}"
            write_run(reference_directory, results, (), lost_range)
            expected_exports[lost_range] = export_contents(reference_directory)[0]
        contents, flag_codes = export_contents(run_directory)
        assert contents == expected_exports[lost_range], f"Corruption {index} gave a wrong value."
        assert ("damaged_run" in flag_codes) == bool(lost_range)
        assert contents["lost_frames"] == len(lost_range)
        outcomes[path.name, -(-len(lost_range) // BLOCK_FRAMES) + lost_frame_count] += 1
        path.write_bytes(original)
    return outcomes


def main(count: int = 1000, seed: int = 0) -> None:
    with tempfile.TemporaryDirectory() as directory:
        outcomes = count_lost_blocks(Path(directory), count, seed)
    print(f"{count:,} corruptions: every run was exported, with no wrong value")
    rows = []
    for name in FILE_NAMES:
        excess_count = sum(n for (key, lost), n in outcomes.items() if key == name and lost > 1)
        rows.append([name, *map(str, (outcomes[name, 0], outcomes[name, 1], excess_count))])
    print_table(["Changed file", "Nothing lost", "One block lost", "More"], rows)
    if max(lost for _, lost in outcomes) > 1:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
