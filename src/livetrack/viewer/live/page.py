"""The page of a live run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShortcut
from PySide6.QtWidgets import QTabWidget

from livetrack.analysis.saved_settings import list_available_presets
from livetrack.lab import Sample
from livetrack.pipeline.preset import Preset
from livetrack.stream.commands import CellReply, TomlTable
from livetrack.stream.messages import EventMessage
from livetrack.viewer.dialogs.mask import MaskDialog
from livetrack.viewer.dialogs.pixel_size import CalibrationDialog
from livetrack.viewer.labels import (
    MISSING_VALUE_TEXT,
    format_findings,
    format_message,
    format_number,
    format_sample_conditions,
)
from livetrack.viewer.live.connection import StreamConnection
from livetrack.viewer.live.controls import LiveControls
from livetrack.viewer.live.field_summary import build_field_summary
from livetrack.viewer.live.rules_panel import RulesPanel
from livetrack.viewer.live.run_control import RunControl, RunReport, set_flagellum_enabled
from livetrack.viewer.live.sample_capture import SampleCapture
from livetrack.viewer.live.sample_panel import SamplePanel
from livetrack.viewer.live.status_bar import (
    LIVE_STATUS,
    PREVIEW_STATUS,
    RunStatusBar,
    get_status_text,
)
from livetrack.viewer.live.trends import TrendPlot
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.result_panel import ResultHeadline
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.cell_panel import CellPanel
from livetrack.viewer.widgets.common import (
    create_button,
    create_card,
    create_column,
    create_row,
    create_scroll_area,
    create_side_card,
)
from livetrack.viewer.widgets.image_panel import ImagePanel
from livetrack.viewer.widgets.summary_panel import SummaryPanel
from livetrack.viewer.widgets.waveform_panel import WaveformPanel

_FRAME_REFRESH_MS = 8
_PANEL_REFRESH_MS = 400
_WARNING_EVENT_KINDS = ("fault", "notice", "action_refused")
_INFO_EVENT_KINDS = ("follow_ended", "survey_ended", "recovered")
_OVERLOAD_MESSAGE = "The computer is overloaded, so no images are sent. Close other programs."
_BOOLEAN_LABELS = {None: MISSING_VALUE_TEXT, True: "yes", False: "no"}


class LivePage(Page):
    """The sample panel, the image and the measurements, from left to right.

    Args:
        connection: Subscription to the run. The page closes it.
        session: The window's session.
        results_directory: Root directory for samples.
        owns_daemon: True if the window started the run.
        objective: Name of the objective that the pixel size applies to.
        initial_rules: Rules to install when the run connects.
    """

    calibration_requested = Signal()
    status_changed = Signal(str)
    """Carries the run's state and any warning, for display while another page covers this one."""

    def __init__(
        self,
        connection: StreamConnection,
        session: Session,
        results_directory: Path,
        *,
        owns_daemon: bool,
        objective: str = "",
        initial_rules: Sequence[TomlTable] = (),
    ) -> None:
        super().__init__()
        self.connection = connection
        self._session = session
        self.results_directory = results_directory = results_directory.absolute()
        self._owns_daemon = owns_daemon
        self._objective = objective
        self._initial_rules = initial_rules
        self._last_sample_directory: Path | None = None
        self._last_run_directory: Path | None = None
        self.run_control = RunControl(self, connection, session.results_directory)
        self.sample_capture = SampleCapture(self, session, self.run_control, results_directory)
        self.headline = ResultHeadline(is_compact=True)
        self._control_error = ""
        self.image_panel = ImagePanel()
        self._image_view = self.image_panel.image_view
        self.trend_plot = TrendPlot()
        self.controls = LiveControls(session.results_directory, owns_daemon=owns_daemon)
        self.sample_panel = SamplePanel(
            session,
            self.run_control,
            self.sample_capture,
            results_directory,
            owns_daemon=owns_daemon,
        )
        self.follow_button = create_button("Follow with the stage", self._toggle_follow)
        self.summary_panel = SummaryPanel("This field")
        self.cell_panel = CellPanel(self.follow_button)
        self.waveform_panel = WaveformPanel()
        self.rules_panel = RulesPanel(self.run_control)
        self.status_bar = RunStatusBar()
        self._build_layout()
        self._connect_signals()
        self._frame_timer = QTimer(self, interval=_FRAME_REFRESH_MS)
        self._frame_timer.timeout.connect(self._refresh_frame)
        self._frame_timer.start()
        self._panel_timer = QTimer(self, interval=_PANEL_REFRESH_MS)
        self._panel_timer.timeout.connect(self._refresh_panels)
        self._panel_timer.start()
        self._refresh_panels()

    @property
    def last_result_directory(self) -> Path | None:
        """Directory of the last finished sample, or else of the last run."""
        return self._last_sample_directory or self._last_run_directory

    def select_cell(self, track_id: int | None) -> None:
        """Select a track, or clear the selection."""
        self._image_view.select_track(track_id)
        self.cell_panel.select_cell(track_id)
        self.waveform_panel.show_waveform(None)
        self.tabs.setCurrentIndex(track_id is not None)
        self.run_control.selected_id = track_id
        self.run_control.request_report()

    def open_calibration_dialog(self) -> None:
        """Measure the pixel size on the live image and display it, without changing the run."""

        def show_pixel_size(um_per_px: float) -> None:
            self.banner.show_message(
                f"Measured {um_per_px:g} µm per pixel. This run continues with its initial pixel "
                "size. To use the new one, set um_per_px in the microscope's profile."
            )

        CalibrationDialog(self, self.connection.get_latest_image, show_pixel_size).show()

    def refresh_page(self) -> None:
        """Offer the presets that have been saved in the meantime."""
        self.controls.add_presets(list_available_presets(self._session.results_directory))

    def release_resources(self) -> None:
        """Stop the timers and close the connections. The run continues."""
        self._frame_timer.stop()
        self._panel_timer.stop()
        self.run_control.disconnect_run()
        self.sample_panel.release_resources()
        self.sample_capture.release_resources()
        self.connection.close()

    def _build_layout(self) -> None:
        self.tabs = QTabWidget()
        self.tabs.tabBar().setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.tabs.tabBar().setDrawBase(False)
        self.tabs.addTab(create_scroll_area(self.summary_panel, None), "Overview")
        self.tabs.addTab(create_scroll_area(self.cell_panel, self.waveform_panel, None), "Cell")
        self.tabs.addTab(create_scroll_area(self.rules_panel), "Rules")
        trend_card = create_card(create_column(self.trend_plot), margin=4)
        image_column = create_column(self.banner, self.headline, self.image_panel, trend_card)
        image_column.setStretchFactor(self.image_panel, 1)
        body = create_row(
            create_side_card(self.sample_panel, width_chars=38),
            image_column,
            create_side_card(self.tabs, width_chars=44),
        )
        layout = create_column(self.controls, body, self.status_bar)
        layout.setStretchFactor(body, 1)
        self.set_page_layout(layout)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    def _connect_signals(self) -> None:
        self.run_control.run_connected.connect(self._initialize_run)
        self.run_control.report_received.connect(self._show_report)
        self.controls.command_requested.connect(self.run_control.send_command)
        self.controls.emergency_stop_requested.connect(self.run_control.send_emergency_stop)
        self.controls.calibration_requested.connect(self.calibration_requested)
        self.controls.mask_requested.connect(self._open_mask_dialog)
        self.controls.leave_requested.connect(self.close_requested)
        self.sample_panel.capture_started.connect(self.banner.hide)
        self.controls.flagellum_requested.connect(self._switch_flagellum)
        self.controls.preset_requested.connect(self._switch_preset)
        self.sample_capture.sample_saved.connect(self._show_saved_sample)
        self.sample_capture.sample_changed.connect(self._show_sample_result)
        for sender in self.run_control, self.controls, self.sample_panel:
            sender.warning_raised.connect(self.banner.show_warning)
        for panel in self.controls, self.sample_panel:
            panel.focus_released.connect(self.setFocus)
        self._image_view.clicked.connect(lambda track_id, _x, _y: self.select_cell(track_id))
        self.image_panel.display_changed.connect(self._update_layer_subscription)
        QShortcut(Qt.Key.Key_Space, self, self.sample_panel.toggle_capture).setAutoRepeat(False)
        QShortcut(Qt.Key.Key_Escape, self, self.run_control.send_emergency_stop)

    def _initialize_run(self, is_reconnection: bool) -> None:
        if is_reconnection:
            self.select_cell(None)
            self.banner.show_message("Reconnected to a new run.")
        if rules := self._initial_rules:
            self.run_control.send_command(lambda commander: commander.set_rules(rules))

    def _refresh_frame(self) -> None:
        channel = self.image_panel.selected_channel
        frame = self.connection.preview or self.connection.get_display_frame(channel)
        if (
            frame is not None
            and self.isVisible()
            and not frame.has_same_content(self._image_view.display_frame)
        ):
            self._image_view.show_frame(frame)
        state = self.run_control.state
        is_stage_free = state is not None and state.following is None and not state.surveying
        is_live = get_status_text(self.connection, owns_daemon=self._owns_daemon) == LIVE_STATUS
        self.sample_capture.update_capture(is_ready=is_live and is_stage_free)
        self.sample_panel.update_controls(is_ready=is_live and is_stage_free)

    def _refresh_panels(self) -> None:
        connection = self.connection
        status_text = get_status_text(connection, owns_daemon=self._owns_daemon)
        is_live = status_text == LIVE_STATUS
        self.run_control.poll_run()
        while connection.pending_messages:
            if isinstance(message := connection.pending_messages.popleft(), EventMessage):
                self._handle_event(message)
            else:
                self.trend_plot.add_statistics(message)
        has_current_image = status_text in (LIVE_STATUS, PREVIEW_STATUS)
        self._image_view.set_status_message(None if has_current_image else status_text)
        self.status_bar.show_status(connection, status_text)
        is_overloaded = is_live and connection.status is not None and connection.status.overloaded
        self.banner.set_conditional_warning(_OVERLOAD_MESSAGE, is_active=is_overloaded)
        warning = self.banner.get_text() if self.banner.objectName() == "warning" else ""
        self.status_changed.emit(f"Microscope: {status_text.title}. {warning}")
        self.image_panel.add_channels(connection.channels)
        self._refresh_controls()
        self.summary_panel.setEnabled(is_live)
        self.cell_panel.setEnabled(is_live)
        self.trend_plot.redraw_curves()
        self._refresh_measurements()

    def _refresh_controls(self) -> None:
        state = self.run_control.state if self.connection.is_alive else None
        self.controls.show_state(state, has_open_sample=self.sample_capture.has_open_sample)
        if self._control_error != self.run_control.control_error:
            self.banner.set_conditional_warning(self._control_error, is_active=False)
            self._control_error = self.run_control.control_error
            if self._control_error:
                self.banner.show_warning(self._control_error)

    def _refresh_measurements(self) -> None:
        stats = self.connection.stats
        frame = self.connection.get_display_frame()
        if stats is None or frame is None:
            return
        state = self.run_control.state
        # The statistics of an unsettled view are empty, and can be older than its tracks.
        is_measured = stats.cells > 0 or (
            (settled_since := self.connection.settled_since) is not None
            and stats.frame >= settled_since.frame
        )
        summary = build_field_summary(stats, frame, state.preset if state else None)
        extra_values = {"Hyperactivated": format_number(stats.hyperactivated_pct, unit="%")}
        self.summary_panel.show_summary(
            summary, extra_values | format_findings(frame), is_measured=is_measured
        )
        scale = f"{frame.um_per_px:.4g} µm per pixel"
        self.sample_panel.scale_label.setText(", ".join(filter(None, (self._objective, scale))))
        style = self._image_view.overlay_style
        if style.selected_id is not None:
            self.cell_panel.show_path(frame, style.selected_id, style.smoothing_s)
            self.waveform_panel.show_waveform(self.connection.get_cell_waveform(style.selected_id))

    def _show_report(self, report: RunReport) -> None:
        state = report.state
        style = self._image_view.overlay_style
        self.image_panel.apply_preset(state.preset)
        self._last_run_directory = self.run_control.run_directory
        self._refresh_controls()
        self.rules_panel.show_rules(report.rules)
        self.sample_panel.chamber_label.setText(format_sample_conditions(state.preset))
        self.status_bar.run_label.setText(f"Run {Path(state.out).name}" if state.out else "")
        is_following = state.following is not None
        has_stage = self.run_control.has_stage
        self.follow_button.setText("Stop following" if is_following else "Follow with the stage")
        self.follow_button.setEnabled(is_following or (has_stage and report.cell is not None))
        if is_following and style.selected_id is None:
            self.select_cell(state.following)
        if report.selected_id is not None and report.selected_id == style.selected_id:
            self._show_selected_cell(report.selected_id, report.cell)

    def _show_selected_cell(self, track_id: int, cell: CellReply | None) -> None:
        if cell is None:
            frame = self._image_view.display_frame
            debris = frame.debris if frame else None
            is_debris = debris is not None and debris.find_row(track_id) is not None
            text = "Rejected as debris." if is_debris else "No longer in view."
            self.cell_panel.state_label.setText(text)
            return
        extra_values = {"Hyperactivated": _BOOLEAN_LABELS[cell.hyperactivated]}
        for channel, intensity in cell.intensities.items():
            extra_values[f"Brightness, {channel}"] = format_number(intensity)
        if (frame := self.connection.get_display_frame()) is not None:
            extra_values |= format_findings(frame, cell.id)
        self.cell_panel.show_values(cell.grade, cell.kinematics, extra_values)

    def _show_sample_result(self) -> None:
        sample = self.sample_capture.sample
        self.headline.show_summary(sample.summary if sample else None)

    def _show_saved_sample(self, sample: Sample) -> None:
        self._last_sample_directory = sample.directory
        self.banner.show_message(f"Saved {sample.record.name}. Ready for the next sample.")

    def _switch_flagellum(self, is_enabled: bool) -> None:
        self.run_control.send_command(partial(set_flagellum_enabled, is_enabled=is_enabled))

    def _open_mask_dialog(self) -> None:
        image, state = self.connection.get_latest_image(), self.run_control.state
        if image is not None and state is not None:
            preset, directory = Preset.model_validate(state.preset), self._session.results_directory
            MaskDialog(self, image, preset, directory, self._switch_preset).show()

    def _switch_preset(self, name: str) -> None:
        self.run_control.send_command(partial(self.run_control.switch_preset, name=name))

    def _handle_event(self, event: EventMessage) -> None:
        if event.kind == "rule_fired" and event.t_s is not None:
            self.trend_plot.add_rule_marker(event.t_s, str((event.details or {}).get("rule")))
        elif event.kind in _WARNING_EVENT_KINDS:
            self.banner.show_warning(format_message(event.message))
            if event.kind != "notice" and self.sample_capture.remaining_scan_count:
                self.sample_capture.abort_capture("The scan has stopped. Its fields are saved.")
        elif event.kind in _INFO_EVENT_KINDS:
            self.banner.show_message(format_message(event.message))

    def _update_layer_subscription(self) -> None:
        style = self._image_view.overlay_style
        self.connection.set_layers_enabled(style.show_mask or style.show_debris)

    def _toggle_follow(self) -> None:
        state = self.run_control.state
        is_following = state is not None and state.following is not None
        track_id = None if is_following else self._image_view.overlay_style.selected_id
        self.run_control.send_command(lambda commander: commander.follow(track_id))
