import pytest

from livetrack.acquire.micromanager.buffer import RawImage
from livetrack.acquire.micromanager.synchronizer import ChannelSynchronizer


@pytest.mark.parametrize(
    ("arrivals", "expected_indices"),
    [
        pytest.param("a0 b0 b1 a1 a2 b2", [(0, 0), (1, 1), (2, 2)], id="either order"),
        pytest.param("a0 b0 b1 a2 b2 a3 b3", [(0, 0), (2, 2), (3, 3)], id="lost image"),
        pytest.param("a0 b0 a1 a2 b1 a3", [(0, 0), (1, 0), (2, 1), (3, 1)], id="slower camera"),
        pytest.param("b0 b1 a0 b2 b3 a1", [(0, 1), (1, 3)], id="faster camera"),
        pytest.param("a8 b8 a9 b9 b0 a0 a1 b1", [(8, 8), (9, 9), (0, 0), (1, 1)], id="restart"),
    ],
)
def test_synchronizer_groups_each_tracked_image_with_other_channel(arrivals, expected_indices):
    synchronizer = ChannelSynchronizer(2, tracked_channel=0)
    frames = []
    for channel, index in arrivals.split():
        frames += synchronizer.add_image(RawImage(None, "ab".index(channel), int(index), 0.0, 0.0))
    frames += synchronizer.flush_frames()
    assert [tuple(image.frame_index for image in images) for images in frames] == expected_indices
