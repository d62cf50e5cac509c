"""Show a live run in napari: an image layer, and a points layer for the cells of the same frame.

python examples/napari_layer.py [ENDPOINT]
"""

import sys

import napari
import numpy as np
from qtpy.QtCore import QTimer

from livetrack.palette import GRADE_COLOURS
from livetrack.stream.client import Client


def update(viewer, client, tracks):
    """Show the latest image and its cells. `tracks` caches recent messages by frame index."""
    image = None
    while message := client.receive(0):
        if message.topic == "tracks":
            tracks[message.frame] = message
        elif message.frame in tracks:
            image = message
    cells = tracks[image.frame] if image else None
    for frame in list(tracks)[:-100]:
        del tracks[frame]
    if cells is None:
        return
    if "cells" not in viewer.layers:
        viewer.add_image(image.pixels, name="image")
        viewer.add_points(name="cells", size=18, face_color="transparent")
    image_layer, points_layer = viewer.layers["image"], viewer.layers["cells"]
    image_layer.data = image.pixels
    # The stream's positions are in unbinned sensor pixels; napari's axes are row, then column.
    image_layer.scale = (image.binning, image.binning)
    image_layer.translate = np.add(image.roi_px[::-1], (image.binning - 1) / 2)
    points_layer.data = np.column_stack([cells.y_px, cells.x_px])
    if cells.id:
        points_layer.border_color = [GRADE_COLOURS[grade] for grade in cells.grade]


if __name__ == "__main__":
    with Client(*sys.argv[1:2], topics=["tracks", "image"]) as client:
        viewer = napari.Viewer()
        tracks = {}
        timer = QTimer(interval=50)
        timer.timeout.connect(lambda: update(viewer, client, tracks))
        timer.start()
        napari.run()
