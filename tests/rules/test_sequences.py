"""useq-schema sequences as objects, tables and files."""

import pytest
import useq

from livetrack.errors import ConfigurationError
from livetrack.rules.action_tables import parse_action
from livetrack.rules.image_requests import build_sequence_requests
from livetrack.rules.schema import load_rules
from livetrack.rules.sequences import read_document

PLATE = useq.WellPlatePlan(plate=96, a1_center_xy=(100, 200), selected_wells=([0, 1], [0, 2]))
SEQUENCE = useq.MDASequence(
    stage_positions=PLATE, channels=["FITC"], time_plan={"interval": 2, "loops": 2}
)


def list_targets(action):
    requests = build_sequence_requests(action)
    return [(request.min_start_time_s, request.settings[-1].to_um) for request in requests]


def test_sequence_from_object_and_yaml_file_has_the_events_of_useq(tmp_path):
    expected = [(event.min_start_time, (event.x_pos, event.y_pos)) for event in SEQUENCE]
    assert list_targets(parse_action({"action": "sequence", "sequence": SEQUENCE})) == expected
    (tmp_path / "plate.yaml").write_text(SEQUENCE.yaml())
    (tmp_path / "rules.toml").write_text(
        '[[rule]]\nname = "r"\nwhen = { elapsed_s = 0 }\n'
        'do = [{ action = "sequence", sequence = "plate.yaml" }]'
    )
    assert list_targets(load_rules(tmp_path / "rules.toml").actions[0]) == expected


def test_sequence_with_unknown_plate_names_the_cause():
    positions = {"plate": "97-well", "a1_center_xy": [0, 0]}
    action = parse_action({"action": "sequence", "sequence": {"stage_positions": positions}})
    with pytest.raises(ConfigurationError, match="97-well"):
        build_sequence_requests(action)


NESTED_ALIASES = "a0: &a0 [1]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 20}]\n" for level in range(9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "top level"), ("a: [", "Cannot parse"), (NESTED_ALIASES, "over 500,000 values")],
    ids=["empty", "truncated", "aliases"],
)
def test_invalid_yaml_is_rejected(tmp_path, text, message):
    (tmp_path / "plate.yaml").write_text(text)
    with pytest.raises(ConfigurationError, match=message):
        read_document(tmp_path / "plate.yaml")


@pytest.mark.parametrize(
    ("sequence", "key"),
    [
        (
            {"stage_positions": {"plate": 6, "a1_center_xy": [0, 0], "selected_well": [0, 0]}},
            "stage_positions.selected_well",
        ),
        ({"stage_positions": [[0, 0], {"x": 1, "y": 2, "Z": 3}]}, "stage_positions#2.Z"),
        ({"channels": [{"config": "FITC", "exposur": 5}]}, "channels#1.exposur"),
        ({"time_plan": [{"interval": 1, "loops": 2, "delay": 1}]}, "time_plan#1.delay"),
    ],
)
def test_key_that_useq_would_ignore_is_rejected(sequence, key):
    with pytest.raises(ConfigurationError, match=f"unknown key '{key}'"):
        build_sequence_requests(parse_action({"action": "sequence", "sequence": sequence}))


def test_sequence_saved_with_all_defaults_is_accepted():
    sequence = SEQUENCE.replace(
        z_plan={"range": 2, "step": 1},
        grid_plan={"rows": 1, "columns": 2, "fov_width": 9, "fov_height": 9},
    )
    action = parse_action(
        {"action": "sequence", "sequence": sequence.model_dump(mode="json", exclude={"setup"})}
    )
    assert len(build_sequence_requests(action)) == 24


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_repeated_key_is_rejected(tmp_path, suffix):
    (path := tmp_path / f"experiment{suffix}").write_text('{"phases": [{"do": 1, "do": 2}]}')
    with pytest.raises(ConfigurationError, match="'do' occurs twice"):
        read_document(path)
