"""The panel that lists, enables, edits, adds and removes a run's rules."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from livetrack.stream.commander import Commander
from livetrack.stream.commands import RuleState, TomlTable
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.rule import RuleDialog, format_rule
from livetrack.viewer.labels import format_count
from livetrack.viewer.live.run_control import RunControl
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row

_DEFAULT_RULE = {
    "when": {"stat": "progressive_pct", "above": 40, "for_s": 0.5},
    "do": [{"action": "record", "for_s": 5}],
    "cooldown_s": 10,
}


class RulesPanel(QWidget):
    """A list of rules, with a check box that enables each. Python rules cannot be edited."""

    def __init__(self, run_control: RunControl) -> None:
        super().__init__()
        self._run_control = run_control
        self.rules: list[RuleState] = []
        self.rule_list = QListWidget()
        self.rule_list.setWordWrap(True)
        self.rule_list.setSpacing(3)
        self.rule_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.rule_list.itemChanged.connect(self._switch_rule)
        self.rule_list.itemDoubleClicked.connect(lambda: self._edit_rule())
        self.rule_list.currentRowChanged.connect(self._update_buttons)
        self.edit_button = create_button("Edit…", self._edit_rule)
        self.remove_button = create_button("Remove", self._remove_rule)
        hint = create_label("A rule acts when its condition is met.", "muted", wrap=True)
        new_button = create_button("New…", self._add_rule)
        buttons = create_row(new_button, self.edit_button, self.remove_button)
        self.setLayout(create_column(hint, self.rule_list, buttons))
        self._update_buttons()

    def show_rules(self, rules: list[RuleState]) -> None:
        """Display the rules that the run reports."""
        self.rules = rules
        self.rule_list.blockSignals(True)
        while self.rule_list.count() > len(rules):
            self.rule_list.takeItem(len(rules))
        for index, rule in enumerate(rules):
            item = self.rule_list.item(index) or QListWidgetItem(self.rule_list)
            fired = f"Fired {format_count(rule.fired, 'time')}." if rule.fired else "Not fired yet."
            item.setText(f"{rule.name}\n{format_rule(rule.rule)}\n{rule.fault or fired}")
            item.setCheckState(Qt.CheckState.Checked if rule.enabled else Qt.CheckState.Unchecked)
        self.rule_list.blockSignals(False)
        self._update_buttons()

    def _add_rule(self) -> None:
        RuleDialog(self, _DEFAULT_RULE, partial(self._replace_rule, None)).show()

    def _edit_rule(self) -> None:
        if (rule := self._get_editable_rule()) is not None:
            RuleDialog(self, _build_rule_table(rule), partial(self._replace_rule, rule.name)).show()

    def _remove_rule(self) -> None:
        if (rule := self._get_editable_rule()) is not None:
            self._replace_rule(rule.name, table=None, dialog=None)

    def _get_editable_rule(self) -> RuleState | None:
        index = self.rule_list.currentRow()
        rule = self.rules[index] if 0 <= index < len(self.rules) else None
        return rule if rule and "python" not in rule.rule else None

    def _update_buttons(self) -> None:
        for button in self.edit_button, self.remove_button:
            button.setEnabled(self._get_editable_rule() is not None)

    def _switch_rule(self, item: QListWidgetItem) -> None:
        name = self.rules[self.rule_list.row(item)].name
        is_enabled = item.checkState() == Qt.CheckState.Checked
        self._run_control.send_command(
            lambda commander: commander.switch_rule(name, is_enabled), self.show_rules
        )

    def _replace_rule(
        self, name: str | None, table: TomlTable | None, dialog: FormDialog | None
    ) -> None:
        """Replace the rule `name` with `table`. A None name adds, and a None table removes."""

        def send_rules(commander: Commander) -> list[RuleState]:
            # Read the rules again, since another client may have changed the others.
            tables: dict[str | None, TomlTable | None] = {
                rule.name: _build_rule_table(rule)
                for rule in commander.rules()
                if "python" not in rule.rule
            }
            tables[name] = table
            return commander.set_rules(filter(None, tables.values()))

        def handle_reply(rules: list[RuleState]) -> None:
            self.show_rules(rules)
            if dialog is not None:
                dialog.accept()

        on_error = dialog.show_error if dialog else None
        self._run_control.send_command(send_rules, handle_reply, on_error)


def _build_rule_table(rule: RuleState) -> TomlTable:
    return rule.rule | {"enabled": rule.enabled}
