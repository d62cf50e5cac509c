"""The description of an experiment, and its expansion into steps."""

import pytest
import useq

from livetrack.errors import ConfigurationError
from livetrack.experiment.plan import Step, build_plan
from livetrack.experiment.progress import Measurement, Progress, format_key
from livetrack.experiment.schema import Experiment, load_experiment
from livetrack.rules.actions import MoveXY, RunAutofocus

PULSE = {"action": "pulse", "light": "TTL", "ms": 1}
PHASES = [{"name": "before", "duration_s": 1}, {"name": "drug", "do": [PULSE], "duration_s": 1}]
POSITIONS = [{"x": 0, "y": 0, "name": "a"}, {"x": 900, "y": 0, "name": "b"}]


def test_plate_plan_gives_each_well_its_fields_and_no_focus_move():
    grid = useq.GridRowsColumns(rows=1, columns=2, fov_width=300, fov_height=200)
    plate = useq.WellPlatePlan(
        plate=24, a1_center_xy=(5, 6), selected_wells=([0, 1], [1, 2]), well_points_plan=grid
    )
    autofocus = useq.AxesBasedAF(axes=("p",), autofocus_motor_offset=2)
    sequence = useq.MDASequence(stage_positions=plate, autofocus_plan=autofocus)
    fields = build_plan(Experiment(sequence=sequence, phases=PHASES)).fields
    expected = [(MoveXY(to_um=(point.x, point.y)), RunAutofocus(offset=2)) for point in plate]
    assert fields == {"A2": expected[:2], "B3": expected[2:]}
    assert list(build_plan(Experiment(sequence=plate, phases=PHASES)).fields) == ["A2", "B3"]


@pytest.mark.parametrize(
    ("order", "axis_order", "expected"),
    [
        ("wells", "tp", "a00 a10, b00 b10, a11, b11"),
        ("wells", "pt", "a00 a10, a11, b00 b10, b11"),
        ("phases", "tp", "a00, b00, a10, b10, a11, b11"),
        ("phases", "pt", "a00, b00, a10, a11, b10, b11"),
    ],
)
def test_visits_follow_order_and_time_plan(order, axis_order, expected):
    time_plan = {"interval": 60, "loops": 2}
    sequence = {"stage_positions": POSITIONS, "time_plan": time_plan, "axis_order": axis_order}
    plan = build_plan(Experiment(sequence=sequence, phases=PHASES, order=order))
    visits = (" ".join("".join(map(str, step)) for step in steps) for steps in plan.list_visits())
    assert (", ".join(visits), plan.delays_s) == (expected, [0, 60])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conditions: [{name: x, wells: [A1]}]", "no well 'A1', only sample"),
        ("conditions: [{name: x, wells: [a]}, {name: y, wells: [a]}]", "'a' occurs twice"),
        ("conditions: [{name: x, wells: [sample], do: {wash: []}}]", "names no phase: 'wash'"),
        ("sequence: {stage_positions: [{x: 0, y: 0, name: ../up}]}", "position name '../up'"),
        ("sequence: {stage_positions: [{z: 3}]}", "requires x and y"),
        ("sequence: {z_plan: {range: 2, step: 1}}", "cannot have 'z_plan'"),
        ("sequence: {time_plan: {interval: 1, loops: 1000000000}}", "over 10,000 measurements"),
        ("sequence: absent.yaml", "Cannot read"),
    ],
)
def test_invalid_experiment_is_rejected(tmp_path, text, message):
    path = tmp_path / "experiment.yaml"
    path.write_text(f"phases: [{{name: one, duration_s: 1}}]\n{text}")
    with pytest.raises(ConfigurationError, match=message):
        build_plan(load_experiment(path))


def test_baseline_is_not_pending_once_the_well_is_treated():
    experiment = Experiment(phases=PHASES)
    progress = Progress(experiment={}, preset={})
    steps = Step("a", 0), Step("a", 1), Step("a", 1, 1)

    def list_pending():
        return [progress.is_pending(step, experiment) for step in steps]

    assert list_pending() == [True, True, False]
    progress.get_actions("a", 1).started_count = 1
    assert (list_pending(), progress.has_unfinished_action(steps[2])) == (
        [False, True, False],
        True,
    )
    progress.measurements[format_key(steps[1])] = Measurement(1, [(0, 9)], 0)
    assert list_pending() == [False, False, True]
