"""Recordings on disk: videos, microscopy files and directories of images.

A reader module turns a file into `RecordingPosition`s, each of which opens as a `SeriesReader`.
`formats` selects the reader, and `Recording` converts its output to calibrated frames.
"""

from livetrack.acquire.files.directory import list_recordings
from livetrack.acquire.files.recording import (
    Recording,
    RecordingMetadata,
    list_positions,
    open_recording,
    read_image,
    read_recording_metadata,
)

__all__ = [
    "Recording",
    "RecordingMetadata",
    "list_positions",
    "list_recordings",
    "open_recording",
    "read_image",
    "read_recording_metadata",
]
