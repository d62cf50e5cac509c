from importlib.metadata import entry_points

import pytest

from livetrack import InputError, load_preset, load_profile
from tests.public_api.names import get_keyword_parameters, load_names

NAMES = load_names("settings")


@pytest.mark.parametrize("name", NAMES["preset_names"])
def test_load_preset_finds_shipped_preset(name):
    load_preset(name)


@pytest.mark.parametrize("key", NAMES["preset_values"])
def test_load_preset_accepts_documented_values_of_key(key):
    for value in NAMES["preset_values"][key]:
        load_preset("human", [f"{key}={value}"])


def test_load_preset_rejects_unknown_key():
    with pytest.raises(InputError, match="unknown_key"):
        load_preset("human", ["track.unknown_key=1"])


@pytest.mark.parametrize("qualified_name", NAMES["plugin_options"])
def test_shipped_plugin_accepts_documented_options(qualified_name):
    group, name = qualified_name.split(":")
    options_class = entry_points(group=group)[name].load().Options
    assert set(NAMES["plugin_options"][qualified_name]) <= get_keyword_parameters(options_class)


@pytest.mark.parametrize("name", NAMES["profiles"])
def test_load_profile_accepts_documented_keys(name, tmp_path):
    path = tmp_path / "profile.toml"
    path.write_text(NAMES["profiles"][name], encoding="utf-8")
    load_profile(path)


def test_load_profile_rejects_unknown_key(tmp_path):
    path = tmp_path / "profile.toml"
    path.write_text("[simulation]\nunknown_key = 1\n", encoding="utf-8")
    with pytest.raises(InputError, match="unknown_key"):
        load_profile(path)
