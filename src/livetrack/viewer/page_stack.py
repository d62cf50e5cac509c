"""The base class of the window's pages, and the stack in which one page opens above another."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLayout, QStackedWidget, QWidget

from livetrack.viewer.widgets.common import MessageBanner


class Page(QWidget):
    """One screen of the window. A subclass adds `banner` to its layout."""

    close_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.banner = MessageBanner()

    def set_page_layout(self, layout: QLayout) -> None:
        """Install a layout, with the margins that all pages have."""
        layout.setContentsMargins(10, 8, 10, 8)
        self.setLayout(layout)

    @property
    def is_busy(self) -> bool:
        """True while the page runs a task that closing it would interrupt."""
        return False

    def refresh_page(self) -> None:
        """Update the content. It is called when the page above this one has closed."""

    def release_resources(self) -> None:
        """Stop the page's timers and threads, and close its files. It is called once."""


class PageStack(QStackedWidget):
    """The open pages, of which the last is displayed unless a task's progress replaces it.

    Args:
        root_page: The page that is never closed.
        progress_page: The widget that is displayed during a slow task.
    """

    def __init__(self, root_page: Page, progress_page: QWidget) -> None:
        super().__init__()
        self._pages = [root_page]
        self.addWidget(root_page)
        self.addWidget(progress_page)

    @property
    def top_page(self) -> Page:
        """The most recently opened page."""
        return self._pages[-1]

    def find_page[PageType: Page](self, page_type: type[PageType]) -> PageType | None:
        """Return the open page of a type, if there is one."""
        return next((page for page in self._pages if isinstance(page, page_type)), None)

    def push_page(self, page: Page, on_close: Callable[[], object] | None = None) -> None:
        """Display a new page, which replaces an open one of its type and those above that.

        Args:
            page: The page, which the stack deletes when it closes.
            on_close: Handles its `close_requested`, instead of `close_page`.
        """
        if (previous_page := self.find_page(type(page))) is not None:
            self._remove_pages(self._pages.index(previous_page))
        page.close_requested.connect(on_close or partial(self.close_page, page))
        self._pages.append(page)
        self.addWidget(page)
        self.show_top_page()

    def close_page(self, page: Page) -> None:
        """Close a page and those above it, and display the one below."""
        self.close_pages_above(self._pages[self._pages.index(page) - 1])

    def close_pages_above(self, page: Page) -> None:
        """Return to an open page."""
        self._remove_pages(self._pages.index(page) + 1)
        page.refresh_page()
        self.show_top_page()

    def close_all_pages(self) -> None:
        """Close every page except the root."""
        self._remove_pages(1)

    def show_top_page(self) -> None:
        """Display and focus the most recently opened page."""
        self.setCurrentWidget(self.top_page)
        self.top_page.setFocus()

    def _remove_pages(self, start_index: int) -> None:
        while len(self._pages) > start_index:
            page = self._pages.pop()
            page.release_resources()
            self.removeWidget(page)
            page.deleteLater()
