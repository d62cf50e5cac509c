import pytest

from livetrack.acquire.settings import UsbSettings
from livetrack.core.settings import apply_overrides, read_toml, validate_settings
from livetrack.errors import InputError
from livetrack.pipeline.preset import Preset
from livetrack.rules.schema import RuleSet

TEXT = '[sample]\nname = "Zoë"\ndilution = 2\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_toml_accepts_any_bom_or_newline(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_text(TEXT, encoding, newline=newline)
    assert read_toml(tmp_path / "a.toml") == {"sample": {"name": "Zoë", "dilution": 2}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (TEXT.encode("cp1252"), "UTF-8"),
        ("name =\u00a0\u201cA\u201d".encode(), "curly quotes and no-break spaces"),
        (b"dilution = 2,5", "line 1"),
        (b"a = " + b"[" * 5000, "not TOML"),
        (b"#" * 1_000_001, "over 1 MB"),
    ],
    ids=range(7),
)
def test_read_toml_names_file_and_cause_for_invalid_content(tmp_path, content, message):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.toml.*{message}"):
        read_toml(tmp_path / "a.toml")


def test_validation_reports_every_invalid_key():
    values = {"sample": {"dilutoin": 2, "volume_ml": True}, "detect": {"head_um": float("nan")}}
    with pytest.raises(InputError, match=r"head_um.*volume_ml.*not true.*dilutoin.*dilution"):
        validate_settings(Preset, values, "a.toml")


def test_overrides_convert_to_key_type_and_preserve_other_keys():
    first = apply_overrides(Preset(), ["sample.name=1.10", "sample.dilution = 1.10"])
    second = apply_overrides(first, ["sample.replicates=[1, 2]", "detect.reject_debris=false"])
    assert (second.sample.name, second.sample.dilution) == ("1.10", 1.1)
    assert (second.sample.replicates, second.detect.reject_debris) == ((1, 2), False)


@pytest.mark.parametrize("name", ["[1]", "{}", "[A] 2", "a=b", "'t Hart"])
def test_overrides_preserve_text_that_resembles_toml(name):
    assert apply_overrides(Preset(), [f"sample.name={name}"]).sample.name == name


@pytest.mark.parametrize("assignment", ["sample.name", "sample=3", "name.x=1", "=1"])
def test_overrides_reject_malformed_assignment(assignment):
    with pytest.raises(InputError, match="`set`"):
        apply_overrides(Preset(), [assignment])


def test_validation_describes_expected_format_for_invalid_text():
    with pytest.raises(InputError, match="format: 'MJPEG' is invalid; expected a code of four"):
        validate_settings(UsbSettings, {"um_per_px": 0.5, "format": "MJPEG"}, "rig.toml")
    with pytest.raises(InputError, match="expected a name of letters"):
        apply_overrides(Preset(), ["analysers=a/b"])
    with pytest.raises(InputError, match=r"'3,2' is not a number; write it like 3\.2"):
        apply_overrides(Preset(), ["sample.volume_ml=3,2"])


def test_validation_omits_length_error_for_list_of_invalid_entries():
    rule = {"name": "a", "when": {"all": [{"stat": "speed", "above": 1}]}, "do": []}
    with pytest.raises(InputError, match=r"when\.all#1") as raised:
        validate_settings(RuleSet, {"rule": [rule]}, "rules.toml")
    assert "when.all:" not in str(raised.value)
