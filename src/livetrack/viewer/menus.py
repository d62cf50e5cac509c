"""The menu bar of the main window."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu

from livetrack.viewer.dialogs.help import add_help_menu
from livetrack.viewer.widgets.common import open_in_desktop

if TYPE_CHECKING:
    from livetrack.viewer.main_window import MainWindow

_THEME_LABELS = {"desktop": "As the desktop", "light": "Light", "dark": "Dark"}
_MAX_OPERATOR_LENGTH = 30


def build_menus(window: MainWindow) -> None:
    """Fill the window's menu bar."""
    menu_bar = window.menuBar()
    _fill_file_menu(window, menu_bar.addMenu("&File"))
    samples_menu = menu_bar.addMenu("&Samples")
    find_action = samples_menu.addAction("&Find a sample…", window.open_archive)
    find_action.setShortcut(QKeySequence.StandardKey.Find)
    samples_menu.addAction("&Quality control…", window.open_quality_control)
    samples_menu.addAction("&Letterhead…", window.open_letterhead_dialog)
    _fill_view_menu(window, menu_bar.addMenu("&View"))
    operator_menu = menu_bar.addMenu("&Operator")
    operator_menu.addAction("&Change the operator…", lambda: window.session.prompt_for_operator())
    window.session.operator_changed.connect(
        lambda name: operator_menu.setTitle(
            f"&Operator: {name[:_MAX_OPERATOR_LENGTH].replace('&', '&&')}"
        )
    )
    add_help_menu(window)


def _fill_file_menu(window: MainWindow, menu: QMenu) -> None:
    open_action = menu.addAction("&Open videos as one sample…", window.start_page.prompt_for_videos)
    open_action.setShortcut(QKeySequence.StandardKey.Open)
    menu.addAction("Analyse a directory as a &batch…", window.start_page.prompt_for_batch)
    menu.addAction("Open a &directory of results…", window.start_page.prompt_for_results)
    menu.addAction(
        "Show the &results directory", lambda: open_in_desktop(window.session.results_directory)
    )
    menu.addAction("&Quit", window.close).setShortcut(QKeySequence.StandardKey.Quit)


def _fill_view_menu(window: MainWindow, menu: QMenu) -> None:
    theme_group = QActionGroup(window)
    selected_theme = window.preferences.get_value("theme", "desktop")
    for name, text in _THEME_LABELS.items():
        action = theme_group.addAction(menu.addAction(text, partial(window.set_theme, name)))
        action.setCheckable(True)
        action.setChecked(name == selected_theme)
