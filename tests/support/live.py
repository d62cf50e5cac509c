"""A daemon on a background thread, with a record of its frames, results and events."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from livetrack.daemon.daemon import Daemon
from livetrack.profile import create_simulated_profile
from livetrack.rules.schema import RuleSet, load_rules
from livetrack.simulate.scene import Scene
from livetrack.stream.commander import Commander
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.waiting import TIMEOUT_S, wait_until

SMALL = Scene(width_px=256, height_px=192, cells=12, debris=6, fps=40)
EXAMPLES = Path(__file__).parents[2] / "examples"
_STALE_MS = 60_000
"""High enough that no frame is stale on a loaded machine."""


def make_small_profile(**scene_overrides):
    return create_simulated_profile(SMALL.model_copy(update=scene_overrides))


def build_rules(*tables):
    rules = [{"name": f"rule {index}"} | table for index, table in enumerate(tables)]
    return RuleSet.model_validate({"rule": rules, "stale_ms": _STALE_MS, "warm_up_s": 0.5})


def load_example_rules(file_name):
    return load_rules(EXAMPLES / file_name).model_copy(update={"stale_ms": _STALE_MS})


class LiveRun:
    """Records all that a daemon stores. `frames`, `images` and `results` are parallel lists."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.frames = []
        self.images = []
        self.results = []
        self.events = []
        self.commander = None
        self.run_future = None
        run_sink = daemon.components.run_sink
        consume_result = run_sink.consume_result
        store_message = run_sink.store_message

        def record_result(result, timed_frame):
            self.frames.append(timed_frame.frame)
            self.images.append(timed_frame.frame.pixels.copy())  # The ring reuses the memory.
            self.results.append(result)
            consume_result(result, timed_frame)

        def record_message(message):
            store_message(message)
            if message.topic == "event":
                self.events.append(message)

        run_sink.consume_result = record_result
        run_sink.store_message = record_message

    @property
    def core(self):
        return self.daemon.microscope.core

    @property
    def camera(self):
        """The simulated camera, which holds the other simulated devices."""
        return self.daemon.microscope.backend.camera

    @property
    def instrument(self):
        return self.daemon.components.supervisor.instrument

    def get_events(self, kind):
        return [event for event in self.events if event.kind == kind]

    def wait_until(self, predicate):
        """Return the first true value of `predicate()`, or fail if the run ends first."""

        def evaluate_predicate():
            has_ended = self.run_future.done()
            value = predicate()
            assert value or not has_ended, f"Run ended: {self.run_future.result()} {self.events}"
            return value

        return wait_until(evaluate_predicate)

    def wait_for_event(self, kind, count=1):
        return self.wait_until(lambda: self.get_events(kind)[count - 1 :])[0]

    def wait_camera_time(self, duration_s):
        """Wait until the frame times have advanced by `duration_s`."""
        end_s = self.wait_until(lambda: self.results)[-1].t_s + duration_s
        self.wait_until(lambda: self.results[-1].t_s >= end_s)

    def apply_action(self, action, **settings):
        """Run an action, and return the index in `frames` of the first frame that shows it."""
        decision_id = self.commander.act(action, **settings)

        def find_shown_events():
            events = self.get_events("action_shown")
            return [event for event in events if event.details["decision"] == decision_id]

        first_frame = self.wait_until(find_shown_events)[0].details["first_frame"]
        return next(row for row, frame in enumerate(self.frames) if frame.index >= first_frame)


@contextmanager
def run_in_background(source, rules=None, preset=None, **options):
    """Yield a `LiveRun` once it has a result. The arguments are those of `Daemon`."""
    daemon = Daemon(source, preset, rules=rules, endpoint=EPHEMERAL_ENDPOINT, threads=1, **options)
    with daemon, ThreadPoolExecutor(1) as pool:
        live = LiveRun(daemon)
        live.run_future = pool.submit(daemon.run)
        try:
            with Commander(daemon.endpoint, timeout_s=5 * TIMEOUT_S) as live.commander:
                live.commander.timeout_s = TIMEOUT_S
                live.wait_until(lambda: live.results)
                yield live
        finally:
            daemon.stop()
            live.run_future.result()
