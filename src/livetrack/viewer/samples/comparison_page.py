"""The page that displays several samples side by side."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from livetrack import lab
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.document_output import DocumentOutput, DocumentWriter
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_combo_box,
    create_label,
    create_row,
)
from livetrack.viewer.widgets.text_table import TextTable


class ComparisonPage(Page):
    """A column for each of some samples: over time, before and after, or as repeated counts."""

    def __init__(self, session: Session, entries: Sequence[lab.ArchiveEntry]) -> None:
        super().__init__()
        # A prepared sample is the later one of a pair, whenever it was analysed.
        entries = sorted(entries, key=lambda entry: (entry.kind == "prepared", entry.time))
        self._directories = [entry.directory for entry in entries]
        self.comparison: lab.Comparison | None = None
        self._tasks = BackgroundTasks(self, self.banner.show_warning)
        self.output = DocumentOutput(self, session, self._get_document)
        modes = {"series": "Over time", "repeats": "Repeated counts of one sample (CV)"}
        is_pair = len(entries) == 2
        if is_pair:
            modes["preparation"] = "Before and after preparation"
        is_prepared = is_pair and entries[0].kind != entries[1].kind == "prepared"
        self.mode_combo = create_combo_box(modes, "preparation" if is_prepared else "series")
        self.mode_combo.currentIndexChanged.connect(lambda: self._compare_samples())
        self.swap_button = create_button("Swap before and after", self._swap_samples)
        self.close_button = create_button("Close", self.close_requested.emit)
        self.title_label = create_label("", "heading")
        self.table = TextTable()
        self.notes_label = create_label("", "muted", wrap=True)
        header = create_row(
            self.close_button,
            self.title_label,
            None,
            self.swap_button,
            self.mode_combo,
            self.output.print_button,
            self.output.save_button,
            spacing=10,
        )
        self.set_page_layout(create_column(header, self.banner, self.table, self.notes_label))
        self._compare_samples()

    @property
    def is_busy(self) -> bool:
        """True while the samples are being read."""
        return self._tasks.is_busy

    def release_resources(self) -> None:
        """End the background threads."""
        self._tasks.close()
        self.output.close()

    def _swap_samples(self) -> None:
        self._directories.reverse()
        self._compare_samples()

    def _compare_samples(self) -> None:
        mode = self.mode_combo.currentData()
        directories: list[Path] = list(self._directories)
        self.swap_button.setVisible(mode == "preparation")
        self.banner.hide()
        self._show_comparison(None)
        self._tasks.submit_task(
            lambda: lab.compare_samples(directories, mode), self._show_comparison
        )

    def _show_comparison(self, comparison: lab.Comparison | None) -> None:
        self.comparison = comparison
        self.output.set_enabled(comparison is not None)
        self.notes_label.setText("\n".join(comparison.notes) if comparison else "")
        if comparison is None:
            self.table.show_rows((), ())
            return
        self.title_label.setText(comparison.title[:60])
        rows = [(row.label, *row.values) for row in comparison.rows]
        self.table.show_rows(("", *comparison.columns), rows)

    def _get_document(self) -> tuple[str, DocumentWriter]:
        assert self.comparison is not None
        return self.comparison.title, partial(lab.save_comparison, self.comparison)
