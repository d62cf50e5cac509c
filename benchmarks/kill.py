"""Data loss after `kill -9` at a random time: python -m benchmarks.kill [--kills N].

The kills alternate between a daemon that records, a daemon whose rule also runs actions, and a
process that exports a run again and again. This process subscribes to each daemon. The processes
are forked to avoid Python's start-up time, so this needs Linux.
"""

import itertools
import multiprocessing
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import tifffile
import typer

from benchmarks.tables import print_table
from livetrack.daemon.daemon import Daemon
from livetrack.motility.grades import GRADES
from livetrack.pipeline.pipeline import Pipeline
from livetrack.profile import create_simulated_profile
from livetrack.report import write_report
from livetrack.rules.schema import RuleSet
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.csv_io import open_table
from livetrack.store.results import ResultsReader
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from livetrack.store.run.settings import StoreSettings
from livetrack.stream.client import Client
from livetrack.stream.settings import EPHEMERAL_ENDPOINT

SCENE = Scene(width_px=256, height_px=192, cells=15, debris=5, fps=60)
MAX_LOSS_S = 0.5
PHASES = ("Recording", "Actions", "Export")
ACTION_RULE = {
    "name": "timer",
    "when": {"every_s": 0.1},
    "cooldown_s": 0,
    "do": [
        {"action": "set_exposure", "ms": 3, "for_s": 0.05},
        {"action": "mark", "text": "note"},
        {"action": "snapshot"},
    ],
}
EXPORT_FRAMES = {"first sample": range(30), "second sample": range(10, 50)}
"""The two selections that replace each other's results, by sample name."""


def create_daemon(run_directory: Path, rules: RuleSet | None = None) -> Daemon:
    store = StoreSettings(record=True, segment_mb=0.5)
    profile = create_simulated_profile(SCENE).model_copy(update={"store": store})
    return Daemon(profile, rules=rules, endpoint=EPHEMERAL_ENDPOINT, out=run_directory, threads=1)


def run_daemon(connection, run_directory: Path, has_actions: bool) -> None:
    rules = RuleSet(rule=[ACTION_RULE] * has_actions, warm_up_s=0.5, stale_ms=60_000)
    with create_daemon(run_directory, rules) as daemon:
        connection.send(daemon.endpoint)
        daemon.run(wait_for_subscriber=True)


def fork_process(function, *arguments):
    """Call `function(connection, *arguments)` in a child. Return it and its first message."""
    context = multiprocessing.get_context("fork")
    connection, child_connection = context.Pipe()
    process = context.Process(target=function, args=(child_connection, *arguments), daemon=True)
    process.start()
    child_connection.close()
    return process, connection.recv()


def kill_process(process) -> None:
    assert process.is_alive()
    process.kill()
    process.join()


def run_and_kill_daemon(run_directory: Path, delay_s: float, *, has_actions: bool) -> list:
    """Kill a daemon `delay_s` after its first message, and return its tracks and events."""
    process, endpoint = fork_process(run_daemon, run_directory, has_actions)
    with Client(endpoint, ["tracks", "event"]) as client:
        messages = [client.receive(300)]
        deadline_s = time.monotonic() + delay_s
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            if message := client.receive(remaining_s):
                messages.append(message)
        kill_process(process)
        while message := client.receive(0.05):
            messages.append(message)
    return messages


def read_tiff_pages(path: Path) -> np.ndarray:
    return tifffile.imread(path).reshape(-1, SCENE.height_px, SCENE.width_px)


def compute_loss_s(published_indices: Collection[int], stored_indices: Collection[int]) -> float:
    """Return the duration of the published frames that are not stored, which must be the last."""
    missing_indices = set(published_indices) - set(stored_indices)
    if not missing_indices:
        return 0.0
    first_missing_index = min(missing_indices)
    assert first_missing_index > max(stored_indices, default=-1), (
        f"Frame {first_missing_index} is missing, but a later frame is stored."
    )
    return (max(published_indices) + 1 - first_missing_index) / SCENE.fps


def verify_events(run_directory: Path, published_events: list, end_s: float) -> float:
    """Assert that the events, decisions and snapshots are intact. Return the seconds missing."""
    with Run(run_directory) as run:
        stored_keys = [(event["kind"], event["frame"]) for event in run.events()]
    published_keys = [(event.kind, event.frame) for event in published_events]
    common_count = min(len(stored_keys), len(published_keys))
    assert stored_keys[:common_count] == published_keys[:common_count]
    for path in run_directory.glob("snapshots/*.tif"):
        assert len(read_tiff_pages(path)) == 1
    logged_ids = set()
    if (path := run_directory / "decisions.csv").exists():
        with open_table(path) as table:
            logged_ids = {int(row["decision"]) for row in table.iter_records()}
    missing_events = published_events[common_count:] + [
        event
        for event in published_events
        if event.kind == "action_shown" and event.details["decision"] not in logged_ids
    ]
    return max((end_s - (event.t_s or 0) for event in missing_events), default=0.0)


def verify_run(run_directory: Path, received: list, simulation: Simulation | None) -> list[float]:
    """Assert that a killed run matches its messages and images, and that it can be exported.

    Args:
        run_directory: The run.
        received: The messages of its stream.
        simulation: Renders the expected images; None if actions have changed them.

    Returns:
        The seconds of results, of frames and of events that are missing at the end.
    """
    messages = {message.frame: message for message in received if message.topic == "tracks"}
    events = [message for message in received if message.topic == "event"]
    end_s = max(message.t_s or 0 for message in received)
    with Run(run_directory) as run:
        results = {result.frame: result for result in run.results()}
        frames = {frame.index: frame for frame in run.recorded_frames()}
        assert not run.finished
        assert all(stats["frame"] >= 0 for stats in run.stats())
    for index in results.keys() & messages.keys():
        message = messages[index]
        cells = results[index].cells
        assert message.t_s == results[index].t_s
        assert message.grade == [GRADES[code] for code in cells.grade]
        for column in ("id", "x_px", "y_px", "coasting"):
            assert getattr(message, column) == getattr(cells, column).tolist()
    for frame in frames.values():
        assert simulation is None or np.array_equal(frame.pixels, simulation.image(frame.t_s))

    tiff_paths = sorted(run_directory.glob("frames/*.tif"))
    pages = [page for path in tiff_paths for page in read_tiff_pages(path)]
    # A kill can occur between the writes of a frame's TIFF page and of its index entry.
    assert len(pages) - len(frames) in (0, 1)
    for page, frame in zip(pages, frames.values(), strict=False):
        assert np.array_equal(page, frame.pixels)
    if results:
        summary = export_run(run_directory)
        assert summary["frames"] == len(results)
        assert summary["complete"] is False
    event_loss_s = verify_events(run_directory, events, end_s)
    return [compute_loss_s(messages, results), compute_loss_s(messages, frames), event_loss_s]


def record_run(connection, run_directory: Path) -> None:
    with create_daemon(run_directory) as daemon:
        daemon.run(1)
    connection.send(None)


def export_sample(run_directory: Path, output_directory: Path, sample_name: str) -> None:
    export_run(
        run_directory,
        output_directory,
        frames=[EXPORT_FRAMES[sample_name]],
        assignments=[f"sample.name={sample_name}"],
        overwrite=True,
        write_derived_files=write_report,
    )


def export_repeatedly(connection, run_directory: Path, output_directory: Path) -> None:
    for index, sample_name in enumerate(itertools.cycle(EXPORT_FRAMES)):
        export_sample(run_directory, output_directory, sample_name)
        if index == 0:
            connection.send(None)


def read_result_set(directory: Path) -> dict:
    """Return each file's contents. For the report, which has the time, return its sample names."""
    ResultsReader(directory)
    contents = {path.name: path.read_bytes() for path in directory.glob("[!.]*")}
    report = contents["report.html"].decode()
    assert report.rstrip().endswith("</html>")
    return contents | {"report.html": [name for name in EXPORT_FRAMES if name in report]}


def kill_and_verify_export(run_directory: Path, directory: Path, delay_s: float) -> None:
    """Assert that a killed export leaves the files of exactly one uninterrupted export."""
    process, _ = fork_process(export_repeatedly, run_directory, directory)
    time.sleep(delay_s)
    kill_process(process)
    actual = read_result_set(directory)
    (sample_name,) = actual["report.html"]
    export_sample(run_directory, directory, sample_name)
    assert actual == read_result_set(directory)


def main(kills: int = 100, latest_s: float = 2.5, seed: int = 0) -> None:
    rng = random.Random(seed)
    simulation = Simulation(SCENE)
    # Load all kernels before forking.
    simulation.image(0)
    Pipeline(threads=1).compile_kernels(simulation.dtype)
    losses_s = defaultdict(list)
    action_count = 0
    export_count = 0
    with tempfile.TemporaryDirectory() as root:
        finished_run = Path(root, "finished")
        fork_process(record_run, finished_run)[0].join()
        for index, phase in zip(range(kills), itertools.cycle(PHASES)):
            directory = Path(root, str(index))
            delay_s = rng.uniform(0, latest_s)
            if phase == "Export":
                kill_and_verify_export(finished_run, directory, delay_s)
                export_count += 1
                continue
            has_actions = phase == "Actions"
            messages = run_and_kill_daemon(directory, delay_s, has_actions=has_actions)
            action_count += sum(
                getattr(entry, "kind", "") == "action_applied" for entry in messages
            )
            losses_s[phase].append(
                verify_run(directory, messages, None if has_actions else simulation)
            )
    print(
        f"{kills} kills, with {action_count:,} actions applied: every run opened with no wrong "
        f"value, and all {export_count} killed exports left one complete set"
    )
    rows = (
        [phase, len(values), *(f"{loss_s:.2f}" for loss_s in np.max(values, axis=0))]
        for phase, values in losses_s.items()
    )
    print_table(["Killed during", "Kills", "Most results lost, s", "Frames, s", "Events, s"], rows)
    if max(map(np.max, losses_s.values())) > MAX_LOSS_S:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
