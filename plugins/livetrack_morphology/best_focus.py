"""Selection of each track's sharpest observation."""

from collections.abc import Mapping

from livetrack_morphology.observation import CellObservation

_TRACK_TIMEOUT_S = 10.0


class BestFocusSelector:
    """The sharpest observation of each recent track."""

    def __init__(self) -> None:
        self._tracks: dict[int, tuple[float, CellObservation]] = {}

    def select_sharpest(
        self, t_s: float, cells: Mapping[int, CellObservation]
    ) -> list[CellObservation]:
        """Add the cells of the frame at `t_s`, by track id, and return each one's best so far."""
        self._tracks = {
            track_id: entry
            for track_id, entry in self._tracks.items()
            if t_s - entry[0] < _TRACK_TIMEOUT_S
        }
        for track_id, cell in cells.items():
            _, previous = self._tracks.get(track_id, (t_s, cell))
            self._tracks[track_id] = t_s, max(previous, cell, key=_rank_observation)
        return [self._tracks[track_id][1] for track_id in cells]


def _rank_observation(cell: CellObservation) -> tuple[bool, float]:
    return not cell.row.get("reason"), cell.sharpness
