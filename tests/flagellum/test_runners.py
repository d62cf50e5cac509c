from threading import Semaphore

import numpy as np

from livetrack.core.frame import Capture
from livetrack.flagellum.records import Heads, TracingInput
from livetrack.flagellum.runners import MAX_PENDING_FRAMES, BackgroundRunner, InlineRunner
from livetrack.flagellum.settings import FlagellumSettings
from tests.support.waiting import TIMEOUT_S

CELL_COUNT = 20


class GatedRunner(InlineRunner):
    """The real runner, which processes a frame only when the test permits it."""

    def __init__(self):
        super().__init__(FlagellumSettings())
        self.permits = Semaphore(0)
        self.completions = Semaphore(0)
        self.inputs = []

    def process_frame(self, tracing_input):
        assert self.permits.acquire(timeout=TIMEOUT_S)
        self.inputs.append(tracing_input)
        outputs = super().process_frame(tracing_input)
        self.completions.release()
        return outputs

    def complete_frames(self, count):
        self.permits.release(count)
        assert all(self.completions.acquire(timeout=5 * TIMEOUT_S) for _ in range(count))


def test_background_runner_omits_cells_then_frames_without_waiting_and_recovers():
    gated = GatedRunner()
    runner = BackgroundRunner(gated)
    pixels = np.zeros((32, 32), np.uint8)
    heads = Heads(np.arange(CELL_COUNT), np.ones((CELL_COUNT, 2)), *np.ones((3, CELL_COUNT)))
    outputs = []

    def submit_frame(index):
        pixels[:] = index
        outputs.extend(
            runner.process_frame(TracingInput(index, index / 5, pixels, Capture(0.5), heads))
        )

    for index in range(100):
        submit_frame(index)
    assert outputs == []
    gated.complete_frames(MAX_PENDING_FRAMES)
    for index in range(100, 200):
        submit_frame(index)
        gated.complete_frames(1)
    runner.close()

    assert [each.frame for each in gated.inputs] == [*range(MAX_PENDING_FRAMES), *range(100, 200)]
    assert all(each.pixels[0, 0] == each.frame for each in gated.inputs)
    counts = [len(each.heads.id) for each in gated.inputs]
    assert counts[0] == counts[-1] == CELL_COUNT > counts[MAX_PENDING_FRAMES - 1]
    assert all(each.heads.id.tolist() == [*range(len(each.heads.id))] for each in gated.inputs)
    skipped_count = sum(output.traces.skipped_count for output in outputs)
    assert skipped_count + sum(counts[: len(outputs)]) == CELL_COUNT * (
        outputs[-1].traces.frame + 1
    )
