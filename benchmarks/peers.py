"""trackpy on the VISEM clips, with one setting tuned for all four: python -m benchmarks.peers.

It needs LIVETRACK_DATA.
"""

import trackpy

from benchmarks.accuracy import load_visem_clips
from benchmarks.tables import print_table_with_means
from benchmarks.trials.tracking import VISEM
from livetrack.evaluate.points import Points


def measure_trackpy_hota(clip):
    images = [frame.pixels for frame in clip.frames]
    detections = trackpy.batch(images, diameter=15, minmass=2250, processes=1)
    linked = trackpy.link(detections, search_range=15, memory=10)
    rows = trackpy.filter_stubs(linked, threshold=25)
    return clip.score_points(Points.of(rows.frame, rows.particle, rows[["x", "y"]])).hota


def main():
    trackpy.quiet()
    scores = [measure_trackpy_hota(clip) for clip in load_visem_clips()]
    print_table_with_means(["Clip", *VISEM], {"HOTA of tuned trackpy": scores})


if __name__ == "__main__":
    main()
