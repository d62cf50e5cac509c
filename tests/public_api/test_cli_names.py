import re

import pytest

from tests.public_api.names import load_names

OPTIONS = load_names("cli")["options"]


@pytest.mark.parametrize("command", OPTIONS)
def test_command_help_lists_documented_options(command, run_command, capsys):
    run_command(*command.split(), "--help")
    # Only the start of a row names an option; descriptions may mention others.
    rows = re.findall(r"^  ((?:-[\w-]+(?:, | / )?)+)", capsys.readouterr().out, re.MULTILINE)
    assert set(OPTIONS[command]) <= set(re.findall(r"--[\w-]+", " ".join(rows)))


@pytest.mark.usefixtures("plugin_directory")
def test_plugins_command_lists_third_party_plugin_of_each_group(run_command, capsys):
    run_command("plugins")
    output = capsys.readouterr().out
    for kind in "detector", "associator", "analyser", "action":
        assert f"Probe {kind}" in output  # The docstring appears only if the plugin loads.
    assert "probe_command" in output
