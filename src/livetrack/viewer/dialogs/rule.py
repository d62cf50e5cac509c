"""The form that edits one rule. It preserves the keys for which it has no field."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtWidgets import QLineEdit, QWidget

from livetrack.core.settings import validate_settings
from livetrack.errors import ConfigurationError
from livetrack.rules.schema import STATISTIC_NAMES, Rule
from livetrack.stream.commands import TomlTable
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.labels import KINEMATIC_LABELS, PERCENTAGE_LABELS, format_title
from livetrack.viewer.widgets.common import (
    NumberEdit,
    create_button,
    create_column,
    create_combo_box,
    create_label,
    create_row,
)

_NUMBER_WIDTH_PX = 64
_TEXT_WIDTH_PX = 150


class ActionFieldSpec(NamedTuple):
    """The input field for one key of an action, and the text before and after it."""

    key: str
    prefix: str
    suffix: str = ""
    is_required: bool = True
    is_text: bool = False


class ActionForm(NamedTuple):
    """The title and the input fields of one type of action."""

    title: str
    fields: tuple[ActionFieldSpec, ...] = ()


class _ConditionLabel(NamedTuple):
    text: str
    unit: str = ""


class _Condition(NamedTuple):
    subject: str
    """A key of `_CONDITION_LABELS`, or `_CUSTOM_CONDITION`."""
    comparison: str
    threshold: float | None


_DURATION_FIELD = ActionFieldSpec("for_s", "for", "s", is_required=False)
ACTION_FORMS = {
    "mark": ActionForm("Make a note", (ActionFieldSpec("text", "", is_text=True),)),
    "snapshot": ActionForm(
        "Save an image",
        (ActionFieldSpec("channel", "in channel", is_required=False, is_text=True),),
    ),
    "record": ActionForm(
        "Record",
        (ActionFieldSpec("before_s", "from", "s before,", is_required=False), _DURATION_FIELD),
    ),
    "stop_recording": ActionForm("Stop recording"),
    "set_exposure": ActionForm(
        "Set the exposure", (ActionFieldSpec("ms", "to", "ms"), _DURATION_FIELD)
    ),
    "set_frame_rate": ActionForm(
        "Set the frame rate", (ActionFieldSpec("fps", "to", "frames/s"), _DURATION_FIELD)
    ),
    "set_channel": ActionForm(
        "Change channel", (ActionFieldSpec("channel", "to", is_text=True), _DURATION_FIELD)
    ),
    "pulse": ActionForm(
        "Flash a light",
        (ActionFieldSpec("light", "named", is_text=True), ActionFieldSpec("ms", "for", "ms")),
    ),
    "next_field": ActionForm("Go to the next field"),
    "follow": ActionForm("Follow the cell", (_DURATION_FIELD,)),
    "survey": ActionForm(
        "Survey the slide",
        (ActionFieldSpec("cells", "for", "cells per replicate", is_required=False),),
    ),
    "stop": ActionForm("End the run"),
}
_STATISTIC_LABELS = {
    "cells": _ConditionLabel("Cells in view"),
    **{name: _ConditionLabel(f"{text} cells", "%") for name, text in PERCENTAGE_LABELS.items()},
    "hyperactivated_pct": _ConditionLabel("Hyperactivated cells", "%"),
    **{
        name: _ConditionLabel(f"Mean {label.abbreviation}", label.unit)
        for name, label in KINEMATIC_LABELS.items()
    },
    "drift_um_s": _ConditionLabel("Drift", "µm/s"),
}
_CONDITION_LABELS = {
    **{
        name: _STATISTIC_LABELS.get(name, _ConditionLabel(format_title(name)))
        for name in STATISTIC_NAMES
    },
    "cell": _ConditionLabel("One cell is faster than", "µm/s"),
    "elapsed_s": _ConditionLabel("The run has lasted", "s"),
    "every_s": _ConditionLabel("Every", "s"),
}
_CUSTOM_CONDITION = "custom"
"""Subject of a condition that the form cannot represent."""


def format_rule(rule: TomlTable) -> str:
    """Describe a rule in one sentence."""
    if "python" in rule:
        return "Written in Python."
    condition = _parse_condition(rule["when"])
    if condition.subject == _CUSTOM_CONDITION:
        condition_text = "When its conditions hold"
    else:
        text, unit = _CONDITION_LABELS[condition.subject]
        if condition.subject in STATISTIC_NAMES:
            text += f" {condition.comparison}"
        separator = "" if unit in ("", "%") else " "
        condition_text = f"{text} {condition.threshold:g}{separator}{unit}"
    titles = (_get_action_form(action["action"]).title.lower() for action in rule["do"])
    return f"{condition_text}: {', '.join(titles)}."


def _get_action_form(action_name: str) -> ActionForm:
    return ACTION_FORMS.get(action_name, ActionForm(format_title(action_name)))


def _parse_condition(when: TomlTable) -> _Condition:
    comparison = "below" if "below" in when else "above"
    if "stat" in when:
        return _Condition(when["stat"], comparison, when[comparison])
    if set(when.get("cell") or ()) == {"faster_than_um_s"}:
        return _Condition("cell", comparison, when["cell"]["faster_than_um_s"])
    subject = next((key for key in ("elapsed_s", "every_s") if key in when), _CUSTOM_CONDITION)
    return _Condition(subject, comparison, when.get(subject))


class ActionEditor(QWidget):
    """One row of the form: an action's type and its fields. Removal hides the row."""

    def __init__(self, action_table: TomlTable) -> None:
        super().__init__()
        self._original_table = action_table
        action_name = action_table["action"]
        titles = {name: _get_action_form(name).title for name in (action_name, *ACTION_FORMS)}
        self.action_combo = create_combo_box(titles, action_name)
        self._edits: dict[ActionFieldSpec, QLineEdit] = {}
        self._fields_widget = QWidget()
        self._row_layout = create_row(
            self.action_combo, self._fields_widget, create_button("Remove", self.hide)
        )
        self.setLayout(self._row_layout)
        self.action_combo.currentIndexChanged.connect(self._rebuild_fields)
        self._rebuild_fields()

    def build_table(self) -> TomlTable:
        """Return the action, or raise `ConfigurationError` for a missing or invalid value."""
        table = dict(self._get_base_table())
        for spec, edit in self._edits.items():
            value = (
                edit.get_value() if isinstance(edit, NumberEdit) else edit.text().strip() or None
            )
            if value is None and spec.is_required:
                title = self.action_combo.currentText()
                raise ConfigurationError(f"Enter a value after “{title}”.")
            table[spec.key] = value
        return {key: value for key, value in table.items() if value is not None}

    def _get_base_table(self) -> TomlTable:
        action_name = self.action_combo.currentData()
        is_unchanged = action_name == self._original_table["action"]
        return self._original_table if is_unchanged else {"action": action_name}

    def _rebuild_fields(self) -> None:
        self._edits = {}
        widgets: list[QWidget] = []
        for spec in _get_action_form(self.action_combo.currentData()).fields:
            value = self._get_base_table().get(spec.key)
            edit = QLineEdit(value or "") if spec.is_text else NumberEdit("each amount", value)
            edit.setPlaceholderText("" if spec.is_required else "optional")
            edit.setFixedWidth(_TEXT_WIDTH_PX if spec.is_text else _NUMBER_WIDTH_PX)
            self._edits[spec] = edit
            widgets += [create_label(spec.prefix), edit, create_label(spec.suffix)]
        fields_widget = QWidget()
        fields_widget.setLayout(create_row(*widgets, None, spacing=5))
        self._row_layout.replaceWidget(self._fields_widget, fields_widget)
        self._row_layout.setStretchFactor(fields_widget, 1)
        self._fields_widget.deleteLater()
        self._fields_widget = fields_widget


class RuleDialog(FormDialog):
    """A form for a rule's name, condition, actions and cooldown.

    Args:
        parent: Qt parent.
        rule: Initial values.
        on_save: Receives the validated rule and this dialog. When the run replies, it must accept
            the dialog or show an error in it.
    """

    def __init__(
        self, parent: QWidget, rule: TomlTable, on_save: Callable[[TomlTable, FormDialog], object]
    ) -> None:
        description = "The run refuses any action outside the limits in the microscope's profile."
        super().__init__(parent, "Rule", description, "Save rule")
        self.setMinimumWidth(680)
        self._rule = rule
        self._original_condition = condition = _parse_condition(rule["when"])
        subjects = {key: label.text for key, label in _CONDITION_LABELS.items()}
        if condition.subject == _CUSTOM_CONDITION:
            subjects[_CUSTOM_CONDITION] = "As in its rules file"
        self.name_edit = QLineEdit(rule.get("name", ""), placeholderText="such as High motility")
        self.subject_combo = create_combo_box(subjects, condition.subject)
        self.comparison_combo = create_combo_box(
            {"above": "above", "below": "below"}, condition.comparison
        )
        self.threshold_edit = NumberEdit("the threshold", condition.threshold)
        self._unit_label = create_label()
        self.hold_time_edit = NumberEdit("the minimum duration", rule["when"].get("for_s", 0))
        self.cooldown_edit = NumberEdit("the waiting time", rule.get("cooldown_s", 0))
        for edit in self.threshold_edit, self.hold_time_edit, self.cooldown_edit:
            edit.setFixedWidth(_NUMBER_WIDTH_PX)
        self.action_editors: list[ActionEditor] = []
        self._actions_layout = create_column()
        for action_table in rule["do"]:
            self._add_action_editor(action_table)
        self._add_form_rows()
        self.subject_combo.currentIndexChanged.connect(self._update_condition_widgets)
        self._update_condition_widgets()
        self.on_submit = lambda: on_save(self._build_rule_table(), self)

    def _add_form_rows(self) -> None:
        add_button = create_button(
            "Add an action", lambda: self._add_action_editor({"action": "mark"})
        )
        condition_row = create_row(
            self.subject_combo, self.comparison_combo, self.threshold_edit, self._unit_label, None
        )
        cooldown_label = create_label("s before it can fire again")
        layout = self.form_layout
        layout.addRow("Name", self.name_edit)
        layout.addRow("When", condition_row)
        layout.addRow("For at least", create_row(self.hold_time_edit, create_label("s"), None))
        layout.addRow("Do", create_column(self._actions_layout, create_row(add_button, None)))
        layout.addRow("Then wait", create_row(self.cooldown_edit, cooldown_label, None))

    def _add_action_editor(self, action_table: TomlTable) -> None:
        editor = ActionEditor(action_table)
        self.action_editors.append(editor)
        self._actions_layout.addWidget(editor)

    def _update_condition_widgets(self) -> None:
        subject = self.subject_combo.currentData()
        is_custom = subject == _CUSTOM_CONDITION
        self.comparison_combo.setVisible(subject in STATISTIC_NAMES)
        self.threshold_edit.setVisible(not is_custom)
        self._unit_label.setText("" if is_custom else _CONDITION_LABELS[subject].unit)

    def _build_condition_table(self) -> TomlTable:
        subject = self.subject_combo.currentData()
        comparison = self.comparison_combo.currentData()
        original = self._original_condition
        is_unchanged = subject == original.subject and comparison == original.comparison
        when: TomlTable = dict(self._rule["when"]) if is_unchanged else {}
        if subject in STATISTIC_NAMES:
            when |= {"stat": subject, comparison: self.threshold_edit.get_required_value()}
        elif subject == "cell":
            when["cell"] = {"faster_than_um_s": self.threshold_edit.get_required_value()}
        elif subject != _CUSTOM_CONDITION:
            when[subject] = self.threshold_edit.get_required_value()
        return when | {"for_s": self.hold_time_edit.get_value() or 0}

    def _build_rule_table(self) -> TomlTable:
        actions = [editor.build_table() for editor in self.action_editors if not editor.isHidden()]
        name = self.name_edit.text().strip()
        if not name or not actions:
            raise ConfigurationError("A rule needs a name and at least one action.")
        table = self._rule | {
            "name": name,
            "when": self._build_condition_table(),
            "do": actions,
            "cooldown_s": self.cooldown_edit.get_value() or 0,
        }
        validate_settings(Rule, table, "This rule is not valid")
        return table
