"""Quality flags of the flagellar analysis."""

from livetrack.core.flags import QualityFlag
from livetrack.flagellum.parameters import RIDGE

CAPACITY_FLAG = QualityFlag(
    "flagellum_capacity",
    "The computer cannot trace every flagellum at this frame rate, so some cells are omitted, "
    "immotile ones first. Crop the image, dilute the sample or lower the frame rate.",
)
PIXEL_SIZE_FLAG = QualityFlag(
    "flagellum_pixel_size",
    f"The pixels are too large to show flagella. Use {RIDGE.max_um_per_px:g} µm per pixel or less.",
)
UNAVAILABLE_FLAG = QualityFlag(
    "flagellum_unavailable",
    "No flagella were traced, because the source has no images. Analyse the recording itself.",
)


def create_frame_rate_flag(cell_count: int, required_fps: float) -> QualityFlag:
    """Return the flag for cells whose beat is too fast for the frame rate."""
    return QualityFlag(
        "flagellum_frame_rate",
        f"The frame rate is too low for the flagellar beat of {cell_count:,} "
        f"{'cell' if cell_count == 1 else 'cells'}. Record at {required_fps:.0f} fps or more.",
    )
