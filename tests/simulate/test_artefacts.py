import numpy as np
import pytest
from pydantic import ValidationError

from livetrack.simulate.scene import DebrisMix, Scene
from livetrack.simulate.simulation import Simulation

SMALL_SCENE = {"width_px": 200, "height_px": 150, "cells": 5, "debris": 5}


@pytest.mark.parametrize(
    "values",
    [
        {"fibres": 2},
        {"scratches": 2},
        {"bubbles": 1},
        {"ruling_um": 50},
        {"field_stop": True},
        {"captions": 1},
    ],
)
@pytest.mark.parametrize("bit_depth", [8, 12])
def test_artefact_changes_part_of_image_and_no_truth(values, bit_depth):
    plain = Simulation(Scene(bit_depth=bit_depth, **SMALL_SCENE))
    scene = Scene(bit_depth=bit_depth, **SMALL_SCENE, **values)
    image = Simulation(scene).image(1)
    is_changed = np.abs(image / plain.image(1) - 1) > 0.05
    assert 0.002 < is_changed.mean() < 0.5
    assert image.dtype == plain.dtype
    assert image.max() < 2**bit_depth
    np.testing.assert_array_equal(image, Simulation(scene).image(1))
    np.testing.assert_array_equal(Simulation(scene).truth(1).xy_px, plain.truth(1).xy_px)


def test_jpeg_error_decreases_with_quality():
    plain, low, high = (
        Simulation(Scene(jpeg_quality=quality, **SMALL_SCENE)).image(0).astype(float)
        for quality in (0, 20, 95)
    )
    assert 0 < np.std(high - plain) < np.std(low - plain) < 5


def test_debris_mix_selects_kinds():
    scene = Scene(debris=12, debris_mix=DebrisMix(bead=2, oval=1))
    assert sorted(Simulation(scene).debris(0).kind) == 8 * ["bead"] + 4 * ["oval"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ruling_um": 1}, "ruling_um"),
        ({"jpeg_quality": 50, "bit_depth": 12}, "8-bit"),
        ({"debris_mix": {}}, "every weight is 0"),
    ],
)
def test_scene_rejects_invalid_artefacts(values, message):
    with pytest.raises(ValidationError, match=message):
        Scene(**values)
