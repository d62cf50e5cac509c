import numpy as np
import pytest

from livetrack.errors import InputError
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.simulation import Simulation
from tests.plugin.conftest import plugins  # noqa: F401
from tests.support.live import SMALL

pytestmark = pytest.mark.usefixtures("plugins")


def analyse_simulation(*assignments):
    pipeline = Pipeline(load_preset("human", assignments), threads=1)
    return list(map(pipeline.step, Simulation(SMALL).frames(1)))


def test_plugin_associator_that_wraps_jpdaf_matches_builtin():
    plugin_results = analyse_simulation("track.associator=wrapped_jpdaf")
    for expected, actual in zip(analyse_simulation(), plugin_results, strict=True):
        assert np.array_equal(actual.tracks.id, expected.tracks.id)
        # The fused and the separate kernels round differently.
        np.testing.assert_allclose(actual.tracks.xy_um, expected.tracks.xy_um, rtol=0, atol=1e-9)
        assert actual.view == expected.view
    assert len(plugin_results[-1].cells) > 8


def test_confidence_classifier_accepts_low_confidence_object_only_after_it_swims():
    results = analyse_simulation("detect.detector=spots")
    assert results[5].tracks.is_cell.tolist() == [True, False, False]
    assert results[-1].tracks.is_cell.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["detect.detector=invalid_output"], "detector 'invalid_output' .*xy_um must be finite"),
        (["track.associator=wrong_length"], "associator 'wrong_length' .*associate must return"),
        (["detect.detector=jiont"], "no detector 'jiont'.* one of: joint, "),
        (["track.associator=jpda"], "no associator 'jpda'.* one of: nn, "),
        (["plugins.spots.size=3"], "plugins.spots has options but is not in use"),
        (["detect.detector=spots", "plugins.spots.size=3"], "plugins.spots: unknown key 'size'"),
    ],
)
def test_pipeline_rejects_invalid_plugin_name_option_or_output(assignments, message):
    with pytest.raises(InputError, match=message):
        analyse_simulation(*assignments)
