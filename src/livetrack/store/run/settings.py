"""The `[store]` section of a profile."""

from pathlib import Path

from pydantic import Field

from livetrack.core.settings import Settings
from livetrack.store.ome import OmeFormat


class StoreSettings(Settings):
    """The `[store]` section of a hardware profile: what a live run saves, and where."""

    folder: Path = Path("livetrack-runs")
    """Parent of the dated run directories. The default is in the working directory; a path given
    here is relative to the profile."""
    record: bool = False
    """Save the frames too, from the first frame, as `--record` does."""
    images: OmeFormat | None = None
    """`"ome-zarr"` or `"ome-tiff"`: when a run ends, also write its recordings, sequences and
    snapshots as one file of that format."""
    pre_trigger_s: float = Field(0.0, ge=0, le=3600)
    """Duration of past frames to buffer, which a recording started in mid-run can include."""
    buffer_mb: float = Field(512, ge=1, le=65_536)
    """Maximum memory for the pre-trigger buffer. The same amount again is available for frames
    that wait for the disk."""
    segment_mb: float = Field(1000, ge=0.01, le=2000)
    """Size at which a new TIFF file is started, up to 2000."""
    keep_free_mb: float = Field(1000, ge=0)
    """Frame recording stops when the free disk space falls to this, which is left for results."""
