"""`Tables`, which passes a recording's results to the statistics and to the writer of each file.

Unlike the stream, the tables use each track's final classification for all of its frames, so they
are written when the recording ends.
"""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from livetrack.core.flags import QualityFlag
from livetrack.core.response_summary import MarkEntry
from livetrack.core.summary import Summary
from livetrack.motility.records import TRACK_RECORD, WINDOW_RECORD, MotilityUpdate, RecordArray
from livetrack.pipeline.preset import PresetLike, resolve_preset
from livetrack.pipeline.result import Result
from livetrack.store.centrelines import CENTRELINES_FILE_NAME, FLAGELLA_FILE_NAME
from livetrack.store.corrections import CorrectionFilter, Corrections
from livetrack.store.files import check_outputs_absent, encode_json
from livetrack.store.tables.blocks import CellRecordQueue, RecordBlock
from livetrack.store.tables.candidates import write_candidates
from livetrack.store.tables.direction import DirectionStatistics
from livetrack.store.tables.findings import FindingsWriter, list_findings_files
from livetrack.store.tables.fluorescence import FluorescenceWriter, ReadingBuffer, write_bleaching
from livetrack.store.tables.fluorescence_statistics import FluorescenceStatistics
from livetrack.store.tables.marks import merge_marks
from livetrack.store.tables.motility import TracksWriter, write_time_course
from livetrack.store.tables.output import DirectoryOutput, MemoryOutput, TableOutput
from livetrack.store.tables.points import PointsWriter
from livetrack.store.tables.recording_statistics import RecordingStatistics
from livetrack.store.tables.responses import RESPONSE_FILE_NAMES, ResponseStatistics
from livetrack.store.tables.thumbnails import ThumbnailWriter, list_thumbnail_files

_POINTS_FILE_NAME = "points.csv"
_TRACKS_FILE_NAME = "tracks.csv"
_TIME_COURSE_FILE_NAME = "time_course.csv"
_FLUORESCENCE_FILE_NAME = "fluorescence.csv"
_BLEACHING_FILE_NAME = "bleaching.csv"
_CANDIDATES_FILE_NAME = "candidates.csv"
SUMMARY_FILE_NAME = "summary.json"
RESULT_FILE_NAMES = (
    _POINTS_FILE_NAME,
    _TRACKS_FILE_NAME,
    _TIME_COURSE_FILE_NAME,
    SUMMARY_FILE_NAME,
)
"""The files that are always written."""

_BLOCK_BYTES = 250_000


def list_optional_files(directory: Path) -> list[str]:
    """Return the names of the other files that `Tables` can have written in `directory`."""
    return [
        _FLUORESCENCE_FILE_NAME,
        _BLEACHING_FILE_NAME,
        _CANDIDATES_FILE_NAME,
        FLAGELLA_FILE_NAME,
        CENTRELINES_FILE_NAME,
        *RESPONSE_FILE_NAMES,
        *list_thumbnail_files(directory),
        *list_findings_files(directory),
    ]


def _create_directory(directory: Path, overwrite: bool) -> DirectoryOutput:
    if not overwrite:
        check_outputs_absent(directory, [*RESULT_FILE_NAMES, *list_optional_files(directory)])
    output = DirectoryOutput(directory)
    with output.wrap_errors():
        directory.mkdir(parents=True, exist_ok=True)
    return output


class Tables:
    """Collector of each frame's result, which writes the result files when it is closed.

    Rows are buffered on disk, so memory grows by only one bit per track.

    Args:
        out: Directory for the files, or a `MemoryOutput`, which then holds the rows too.
        preset: The settings of the analysis, or their name or path.
        overwrite: Replace existing results, instead of raising `StorageError`.
        fps: Frame rate to report; None for the mean rate of the frames.
        recording: Name to report.
        corrections: A reviewer's changes.
        has_pixels: False for tracks given only in micrometres, so that no pixel size is reported.
        marks: The marks and phases of a run. Those of the preset are added.
    """

    def __init__(
        self,
        out: Path | str | MemoryOutput,
        preset: PresetLike,
        *,
        overwrite: bool = False,
        fps: float | None = None,
        recording: str | None = None,
        corrections: Corrections | None = None,
        has_pixels: bool = True,
        marks: Iterable[MarkEntry] = (),
    ) -> None:
        preset = resolve_preset(preset)
        output = out if isinstance(out, MemoryOutput) else _create_directory(Path(out), overwrite)
        self._output: TableOutput = output
        with output.wrap_errors(), ExitStack() as stack:
            self._points_writer = stack.enter_context(closing(PointsWriter(output)))
            self._thumbnail_writer = stack.enter_context(closing(ThumbnailWriter(output)))
            self._findings_writer = FindingsWriter(output, preset.analysers)
            stack.enter_context(closing(self._findings_writer))
            self._record_queue = stack.enter_context(closing(CellRecordQueue(output)))
            self._flagella_writer = None
            if preset.flagellum.enabled:
                from livetrack.store.tables.flagella import FlagellaWriter

                self._flagella_writer = FlagellaWriter(output, preset.flagellum)
                stack.enter_context(closing(self._flagella_writer))
            self._exit_stack = stack.pop_all()
        self._motility_settings = preset.motility
        self._statistics = RecordingStatistics(
            preset, fps=fps, recording_name=recording, has_pixels=has_pixels
        )
        self._marks = merge_marks(marks, preset.response)
        self._responses = ResponseStatistics(self._marks, preset)
        self._direction = DirectionStatistics()
        self._axis_deg = preset.response.axis_deg
        self._fluorescence = FluorescenceStatistics(preset, [mark["t_s"] for mark in self._marks])
        self._correction_filter = CorrectionFilter(
            corrections or Corrections(), preset.motility.scheme
        )
        self._reading_buffer = ReadingBuffer()
        self._pending_windows = bytearray()
        self._pending_tracks = bytearray()
        self._extra_flags: list[QualityFlag] = []

    @property
    def frame_count(self) -> int:
        """Number of results added."""
        return self._statistics.frame_count

    def add(self, result: Result) -> None:
        """Add the next frame's result."""
        corrected_result = self._correction_filter.correct_result(result)
        self._statistics.add_result(result)
        self._statistics.add_corrected_result(corrected_result)
        self._fluorescence.add_result(result)
        self._reading_buffer.add_result(result)
        self._buffer_update(result.motility)
        with self._output.wrap_errors():
            self._points_writer.add_result(corrected_result)
            self._thumbnail_writer.add_result(result)
            self._findings_writer.add_result(result)
            if self._flagella_writer is not None:
                self._flagella_writer.add_result(result)
            if max(len(self._pending_windows), self._reading_buffer.size_bytes) > _BLOCK_BYTES:
                self._flush_buffers()

    def add_flag(self, flag: QualityFlag) -> None:
        """Add a quality flag that cannot be derived from the results, such as a disk fault."""
        self._extra_flags.append(flag)

    def close(
        self,
        final_update: MotilityUpdate,
        lost_count: int = 0,
        *,
        complete: bool = True,
        trailing_repeat_count: int = 0,
    ) -> Summary:
        """Write the files and return the summary.

        Args:
            final_update: The value of `Pipeline.finish`.
            lost_count: Number of frames that were not analysed.
            complete: False if the analysis ended before the recording did.
            trailing_repeat_count: Number of repeated images after the last result.
        """
        self._statistics.trailing_repeat_count = trailing_repeat_count
        output = self._output
        with output.wrap_errors(), self._exit_stack:
            self._buffer_update(final_update)
            self._flush_buffers()
            first_added_id = self._record_queue.next_track_id
            added_windows, added_tracks = self._correction_filter.build_added_records(
                self._statistics.field_aggregator, self._motility_settings.scheme, first_added_id
            )
            self._queue_block(added_windows, added_tracks)
            # The summary is deleted first and written last, so it never describes other tables.
            if isinstance(output, DirectoryOutput):
                for name in SUMMARY_FILE_NAME, *list_optional_files(output.directory):
                    (output.directory / name).unlink(missing_ok=True)
            with output.open_file(_POINTS_FILE_NAME) as file:
                self._points_writer.write_table(file, first_added_id)
            self._process_cell_records()
            self._write_derived_tables()
            summary = self._build_summary(lost_count, complete)
            summary["responses"] = self._responses.write_tables(
                output, self._fluorescence.list_comparable_channels()
            )
            summary["direction"] = self._direction.build_summary(summary["fields"], self._axis_deg)
            if summary["candidates"]:
                with output.open_file(_CANDIDATES_FILE_NAME) as file:
                    write_candidates(file, summary["candidates"])
            with output.open_file(SUMMARY_FILE_NAME) as file:
                file.write(encode_json(summary))
        return summary

    def discard_results(self) -> None:
        """Release the temporary files without writing results. After `close` it does nothing."""
        self._exit_stack.close()

    def _buffer_update(self, update: MotilityUpdate) -> None:
        self._pending_windows += update.windows.tobytes()
        self._pending_tracks += update.ended_tracks.tobytes()

    def _flush_buffers(self) -> None:
        windows = np.frombuffer(self._pending_windows, WINDOW_RECORD)
        ended_tracks = np.frombuffer(self._pending_tracks, TRACK_RECORD)
        self._pending_windows = bytearray()
        self._pending_tracks = bytearray()
        self._correction_filter.correct_ended_tracks(ended_tracks)
        self._correction_filter.regrade_records(windows, ended_tracks)
        self._queue_block(windows, ended_tracks)

    def _queue_block(self, windows: RecordArray, ended_tracks: RecordArray) -> None:
        self._statistics.add_tracks(ended_tracks)
        readings = self._reading_buffer.drain_rows()
        self._record_queue.append_block(RecordBlock(windows, ended_tracks, readings))

    def _process_cell_records(self) -> None:
        """Pass the cells' records to the statistics, tracks.csv and fluorescence.csv."""
        with ExitStack() as stack:
            file = stack.enter_context(self._output.open_file(_TRACKS_FILE_NAME))
            tracks_writer = TracksWriter(file, self._fluorescence.track_columns)
            if channels := self._reading_buffer.channels:
                file = stack.enter_context(self._output.open_file(_FLUORESCENCE_FILE_NAME))
                fluorescence_writer = FluorescenceWriter(file, channels)
            for windows, cells, readings in self._record_queue.read_blocks():
                counted_windows = self._statistics.add_windows(windows)
                self._responses.add_records(counted_windows, readings, channels)
                self._direction.add_records(counted_windows, cells)
                tracks_writer.add_windows(windows, self._motility_settings.min_track_s)
                if len(readings):
                    self._fluorescence.add_readings(readings, channels)
                    fluorescence_writer.write_rows(readings)
                tracks_writer.write_rows(cells, self._fluorescence.end_tracks(cells))

    def _write_derived_tables(self) -> None:
        if time_courses := self._fluorescence.build_time_courses():
            with self._output.open_file(_BLEACHING_FILE_NAME) as file:
                write_bleaching(file, time_courses)
        self._thumbnail_writer.write_files()
        # Without motility no track is classified, so the findings of every track are written.
        self._findings_writer.write_tables(
            self._record_queue.get_cell_mask
            if self._motility_settings.enabled
            else lambda ids: ids >= 0
        )
        if self._flagella_writer is not None:
            ids = np.arange(self._record_queue.next_track_id)
            cell_ids = ids[self._record_queue.get_cell_mask(ids)]
            self._flagella_writer.write_files(cell_ids if self._motility_settings.enabled else None)
            self._extra_flags += self._flagella_writer.get_flags()
        with self._output.open_file(_TIME_COURSE_FILE_NAME) as file:
            write_time_course(file, self._statistics.build_time_course(), self._marks)

    def _build_summary(self, lost_count: int, complete: bool) -> Summary:
        flags = [
            *self._fluorescence.iter_flags(),
            *self._correction_filter.get_flags(),
            *self._findings_writer.get_flags(),
            *self._extra_flags,
        ]
        return self._statistics.build_summary(flags, lost_count=lost_count, complete=complete) | {
            "pictures": self._thumbnail_writer.summary_entries,
            "fluorescence": self._fluorescence.build_summary(),
            "channel_ratio": self._fluorescence.compute_channel_ratio(),
            "marks": self._marks,
            "corrections": self._correction_filter.build_summary(),
            "plugins": self._statistics.plugin_descriptions,
        }
