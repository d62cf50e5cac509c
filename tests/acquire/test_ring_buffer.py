import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from livetrack.acquire.ring_buffer import RingBuffer
from livetrack.core.frame import Capture, Frame


def create_frame(index, shape=(16, 20), channel_count=1):
    planes = tuple(np.full(shape, index + channel, np.uint16) for channel in range(channel_count))
    return Frame(index, planes, (index / 50,) * channel_count, Capture(0.5))


@given(st.integers(1, 5), st.lists(st.booleans(), max_size=60))
def test_ring_buffer_retains_newest_frames_without_overwriting_reader_slot(capacity, operations):
    ring_buffer = RingBuffer(capacity, 640)
    expected_indices = []
    current = None
    for index, is_write in enumerate(operations):
        if is_write:
            ring_buffer.put_frame(create_frame(index), 0.0)
            expected_indices = [*expected_indices, index][-capacity:]
        else:
            current = ring_buffer.get_frame(0)
            expected_index = expected_indices.pop(0) if expected_indices else None
            assert (current and current.frame.index) == expected_index
        if current:
            assert (current.frame.pixels == current.frame.index).all()


def test_ring_buffer_returns_contiguous_writable_planes_for_oversized_frame():
    ring_buffer = RingBuffer(2, 640)
    strided = np.arange(64 * 64, dtype=np.uint16).reshape(64, 64)[::2, ::2]
    strided.flags.writeable = False
    planes = (strided, strided + 1)
    ring_buffer.put_frame(Frame(0, planes, (0.0, 0.1), Capture(0.5), tracked=1), 7.0)
    frame, arrived_s = ring_buffer.get_frame(0)
    assert all(plane.flags.c_contiguous and plane.flags.writeable for plane in frame.planes)
    np.testing.assert_array_equal(frame.planes, planes)
    assert (frame.t_s, arrived_s) == (0.1, 7.0)


def test_ring_buffer_delivers_intact_frames_with_concurrent_writer():
    ring_buffer = RingBuffer(3, 2 * 128 * 128 * 2)

    def write_frames():
        for index in range(2000):
            ring_buffer.put_frame(create_frame(index, (128, 128), channel_count=2), 0.0)
        ring_buffer.close()

    writer = threading.Thread(target=write_frames)
    writer.start()
    indices = []
    while not ring_buffer.is_finished:
        if timed_frame := ring_buffer.get_frame(1):
            frame = timed_frame.frame
            for channel, plane in enumerate(frame.planes):
                assert (plane == frame.index + channel).all()
            indices.append(frame.index)
    writer.join()
    assert indices == sorted(set(indices))
    assert indices[-1] == 1999
