import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from livetrack.core.entry_points import PLUGIN_TYPES, load_entry_point, wrap_plugin_errors
from livetrack.errors import ConfigurationError, PluginError
from livetrack.pipeline.preset import load_preset
from livetrack.rules.schema import load_rules
from livetrack.store.results import ResultsReader
from tests.support.live import make_small_profile, run_in_background

ROOT = Path(__file__).parents[2]
TUTORIAL_PAGE = ROOT / "docs" / "how-to" / "write-plugin.md"


def run_livetrack(*arguments, site_directory):
    search_path = [str(site_directory), str(ROOT), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path), "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "livetrack", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")


def append_entry_point(site_directory, group, line):
    path = site_directory / "sample-1.0.dist-info" / "entry_points.txt"
    header = f"[livetrack.{group}]"
    path.write_text(path.read_text().replace(header, f"{header}\n{line}"))


def test_documented_plugin_installs_and_reaches_rules_actions_and_tables(tmp_path, monkeypatch):
    text = TUTORIAL_PAGE.read_text(encoding="utf-8")
    for name, code in re.findall(r"`([\w.]+)`[^`\n]*:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code)
    site_directory = tmp_path / "site"
    pip_options = "--no-deps", "--no-index", "--no-build-isolation", "--quiet"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *pip_options, "-t", site_directory, tmp_path],
        check=True,
    )
    completed = run_livetrack("glow", "hello", site_directory=site_directory)
    assert completed.stdout == "Glow is ready.\n"

    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.chdir(tmp_path)
    preset = load_preset("human", ["analysers=glow", "plugins.glow.every_s=0.5"])
    rules = load_rules("glow.toml").model_copy(update={"stale_ms": 60_000})
    with run_in_background(make_small_profile(), rules, preset, out=tmp_path / "run") as live:
        live.wait_for_event("action_applied")
    assert (tmp_path / "notes.txt").read_text() == "seen\n"
    rows = list(ResultsReader(tmp_path / "run").read_table("findings_glow.csv"))
    assert rows
    frame_indices = [frame.index for frame in live.frames]
    for row in rows:
        image = live.images[frame_indices.index(int(row["frame"]))]
        assert float(row["field_level"]) == pytest.approx(image.mean(), 1e-5)


def test_plugins_command_lists_working_and_broken_plugins(plugins, cli):
    completed = cli("plugins")
    assert completed.returncode == 0
    assert re.search(r"analyser +count +sample 1.0 +Counts the cells\.", completed.stdout)
    assert re.search(r"detector +neural +livetrack ", completed.stdout)
    assert completed.stdout.count("BROKEN") == 2 * len(PLUGIN_TYPES)
    assert "neural" in run_livetrack("--help", site_directory=plugins).stdout


def test_broken_command_prints_one_line_error(plugins, cli):
    completed = cli("absent")
    assert completed.returncode == 1
    assert re.fullmatch(r".*'absent' is broken .*no_such_module.*\n", completed.stderr)


@pytest.mark.parametrize("plugin_type", PLUGIN_TYPES)
def test_load_entry_point_rejects_unknown_name_or_non_plugin(plugins, plugin_type):
    with pytest.raises(ConfigurationError, match=f"no {plugin_type} 'typo'; use one of: .*wrong"):
        load_entry_point(plugin_type, "typo")
    with pytest.raises(PluginError, match=f"math:pi is not a valid {plugin_type}"):
        load_entry_point(plugin_type, "wrong")


def test_load_entry_point_rejects_class_of_another_plugin_type(plugins):
    append_entry_point(plugins, "analysers", "spots = tests.plugin.sample_plugins:SpotDetector")
    with pytest.raises(PluginError, match="SpotDetector is not a valid analyser"):
        load_entry_point("analyser", "spots")


def test_load_entry_point_rejects_name_from_two_packages(plugins):
    append_entry_point(plugins, "commands", "neural = tests.plugin.sample_plugins:SpotDetector")
    with pytest.raises(PluginError, match=r"sample 1\.0.* each provide the command 'neural'"):
        load_entry_point("command", "neural")


def test_plugin_os_error_names_the_file_and_does_not_blame_the_plugin(tmp_path):
    with (
        pytest.raises(PluginError, match=r"failed .*No such file.*absent") as raised,
        wrap_plugin_errors("action", "note"),
    ):
        (tmp_path / "absent" / "notes.txt").write_text("")
    assert "uninstall" not in str(raised.value)
