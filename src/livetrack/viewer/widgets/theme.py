"""The light and dark themes."""

from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication


class ThemeColours(NamedTuple):
    """The colours of a theme, by role."""

    window: str
    card: str
    border: str
    text: str
    muted: str
    """Secondary text."""
    accent: str
    warning: str
    """Background of a warning."""
    success: str
    danger: str = "#c62828"
    image_background: str = "#101316"
    """Dark in both themes, since an image is assessed best against a dark surround."""


LIGHT_THEME = ThemeColours(
    window="#f1f3f5",
    card="#ffffff",
    border="#d3d8de",
    text="#1c2329",
    muted="#5b6670",
    accent="#0b66b3",
    warning="#fff2cc",
    success="#1b7a43",
)
DARK_THEME = ThemeColours(
    window="#1b1f24",
    card="#262b32",
    border="#3c444d",
    text="#e8ebee",
    muted="#a3adb7",
    accent="#2b7fd0",
    warning="#4a3e17",
    success="#5cc98a",
)

_STYLE_SHEET_TEMPLATE = """
QFrame#card {{ background: {card}; border: 1px solid {border}; border-radius: 8px; }}
QLabel#title {{ font-size: 24pt; font-weight: 600; }}
QLabel#heading {{ font-size: 11pt; font-weight: 600; }}
QLabel#value {{ font-size: 18pt; font-weight: 600; }}
QLabel#large_value {{ font-size: 32pt; font-weight: 600; }}
QLabel[verdict="compact"] {{ font-size: 13pt; font-weight: 600; padding: 3px 12px; }}
QLabel[verdict="large"] {{ font-size: 19pt; font-weight: 600; padding: 8px 12px; }}
QLabel#verdict_none {{ background: {window}; border-radius: 6px; }}
QLabel#verdict_warning {{ background: {warning}; border-radius: 6px; }}
QLabel#verdict_pass {{ background: #1b7a43; color: white; border-radius: 6px; }}
QLabel#verdict_fail {{ background: {danger}; color: white; border-radius: 6px; }}
QLabel#strong {{ font-weight: 600; }}
QLabel#muted {{ color: {muted}; }}
QLabel#success {{ color: {success}; font-weight: 600; }}
QLabel#warning, QFrame#warning {{ background: {warning}; border-radius: 6px; }}
QLabel#warning {{ padding: 5px 8px; }}
QLabel#danger {{ background: {danger}; color: white; border-radius: 4px; padding: 1px 8px; }}
QFrame#info {{ background: {card}; border: 1px solid {border}; border-radius: 6px; }}
QPushButton {{ background: {card}; border: 1px solid {border}; border-radius: 6px;
    padding: 5px 11px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {accent}; outline: 0; }}
QPushButton:pressed {{ background: {border}; }}
QPushButton:checked, QPushButton#primary {{ background: {accent}; border-color: {accent};
    color: white; }}
QPushButton#primary {{ font-weight: 600; padding: 8px 14px; }}
QPushButton#stop {{ background: {danger}; border-color: {danger}; color: white; font-weight: 700;
    padding: 8px 18px; }}
QPushButton#link {{ background: none; border: none; color: {text}; padding: 2px 0;
    text-align: left; text-decoration: underline; }}
QPushButton:disabled, QPushButton#primary:disabled, QPushButton#stop:disabled {{
    background: {window}; border-color: {border}; color: {muted}; }}
QPushButton::menu-indicator {{ subcontrol-position: right center; right: 3px; }}
QLineEdit {{ border: 1px solid {border}; border-radius: 4px; padding: 4px;
    background: {card}; }}
QLineEdit:focus {{ border-color: {accent}; }}
QCheckBox::indicator:unchecked {{ border: 1px solid {muted}; border-radius: 2px; width: 11px;
    height: 11px; margin: 1px; }}
QProgressBar {{ background: {border}; border: none; border-radius: 4px; max-height: 8px; }}
QProgressBar::chunk {{ background: {accent}; border-radius: 4px; }}
QTabWidget::pane {{ border: none; border-top: 1px solid {border}; }}
QTabBar::tab {{ padding: 6px 12px; color: {muted}; border-bottom: 2px solid transparent; }}
QTabBar::tab:selected {{ color: {text}; border-color: {accent}; }}
QScrollArea, QScrollArea > QWidget > QWidget#page {{ background: transparent; border: none; }}
QListWidget, QTableView {{ border: 1px solid {border}; border-radius: 4px; }}
"""


def get_theme_colours() -> ThemeColours:
    """Return the colours of the active theme."""
    is_dark = QApplication.palette().window().color() == QColor(DARK_THEME.window)
    return DARK_THEME if is_dark else LIGHT_THEME


def apply_theme(app: QApplication, theme_name: str) -> None:
    """Apply the theme "light" or "dark". Any other name selects the desktop's colour scheme."""
    is_desktop_dark = app.styleHints().colorScheme() == Qt.ColorScheme.Dark
    desktop_theme = DARK_THEME if is_desktop_dark else LIGHT_THEME
    theme = {"light": LIGHT_THEME, "dark": DARK_THEME}.get(theme_name, desktop_theme)
    style_sheet = _STYLE_SHEET_TEMPLATE.format(**theme._asdict())
    if app.styleSheet() != style_sheet:
        app.setStyle("Fusion")
        app.setPalette(_build_palette(theme))
        app.setStyleSheet(style_sheet)


def _build_palette(theme: ThemeColours) -> QPalette:
    palette = QPalette(QColor(theme.card), QColor(theme.window))
    roles = QPalette.ColorRole
    text_roles = (roles.WindowText, roles.Text, roles.ButtonText)
    for colour, colour_roles in (
        (theme.text, (*text_roles, roles.ToolTipText)),
        (theme.card, (roles.Base, roles.ToolTipBase)),
        (theme.window, (roles.AlternateBase,)),
        (theme.accent, (roles.Highlight, roles.Accent, roles.Link)),
        (theme.muted, (roles.PlaceholderText,)),
        ("white", (roles.HighlightedText,)),
    ):
        for role in colour_roles:
            palette.setColor(role, QColor(colour))
    for role in text_roles:
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(theme.muted))
    return palette
