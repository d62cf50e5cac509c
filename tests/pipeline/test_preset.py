import numpy as np
import pytest

from livetrack import Capture, Frame, Pipeline, Tables
from livetrack.analysis import pool
from livetrack.analysis.jobs import Job, ReadOptions
from livetrack.errors import InputError
from livetrack.pipeline.preset import Preset, list_preset_names, load_preset


def test_shipped_presets_have_reference_limits_only_for_human():
    presets = {name: load_preset(name) for name in list_preset_names()}
    assert set(presets) >= {
        "human",
        "bull",
        "boar",
        "stallion",
        "mouse",
        "fish",
        "confocal_midpiece",
    }
    assert presets["human"] == Preset()
    referenced = [preset.name for preset in presets.values() if preset.sample.reference != "none"]
    assert referenced == ["human", "human-neural"]


def test_load_preset_overrides_only_keys_of_file_and_assignments(tmp_path):
    path = tmp_path / "lab.toml"
    path.write_text("[motility]\nrapid_um_s = 30\n")
    preset = load_preset(path, ["motility.scheme=elia", "sample.name=0042", "sample.operator=7"])
    assert (preset.name, preset.motility.rapid_um_s, preset.motility.scheme) == ("lab", 30, "elia")
    assert (preset.sample.name, preset.sample.operator) == ("0042", "7")
    assert Preset.model_validate(preset.model_dump(mode="json")) == preset


@pytest.mark.parametrize("name", ["2027-01-02", "1.10", "1_2", "true", "12:30:00", "1e3"])
def test_load_preset_keeps_sample_name_as_string(name):
    assert load_preset("human", [f"sample.name={name}"]).sample.name == name


@pytest.mark.parametrize(
    ("name", "assignment", "message"),
    [
        ("dog", "name=x", "no preset 'dog'.*bull"),
        ("missing.toml", "name=x", "Cannot read"),
        ("human", "motility.rapid=3", "unknown key.*rapid_um_s"),
        ("human", "motility.rapid_um_s=3", "progressive_um_s is above rapid_um_s"),
        ("human", "chamber.name=slide", "depth_um.*makler"),
    ],
)
def test_load_preset_reports_cause_and_remedy_for_invalid_input(name, assignment, message):
    with pytest.raises(InputError, match=message):
        load_preset(name, [assignment])


def test_preset_name_is_accepted_in_place_of_preset(tmp_path):
    pipeline = Pipeline("boar", threads=1)
    tables = Tables(tmp_path, "boar")
    result = pipeline.step(Frame.of(0, 0, np.zeros((32, 32), np.uint8), Capture(0.5)))
    tables.add(result)
    summary = tables.close(pipeline.finish())
    assert pipeline.preset == Job(tmp_path, tmp_path, "boar", ReadOptions()).preset
    assert pipeline.preset == load_preset("boar")
    assert summary["preset"]["name"] == pool([summary], "boar")["preset"]["name"] == "boar"
    with pytest.raises(InputError, match="`preset` must be a Preset"):
        Pipeline({"name": "boar"})
    with pytest.raises(InputError, match=r"no measure 'x'; .* vsl_um_s"):
        result.latest("x")
