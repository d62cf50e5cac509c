import importlib
from contextlib import ExitStack, suppress
from importlib.metadata import entry_points
from operator import attrgetter
from pkgutil import resolve_name

import numpy as np
import pytest
import tifffile

from livetrack import (
    Capture,
    Client,
    Daemon,
    InputError,
    Pipeline,
    Tables,
    load_preset,
    open_recording,
)
from livetrack.calibrate import find_ruling
from livetrack.evaluate.points import Points
from livetrack.evaluate.tracking import score
from livetrack.profile import Profile
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.run.reader import Run
from livetrack.stream.commander import Commander
from livetrack_morphology.lvq import GRLVQ
from tests.public_api.names import get_keyword_parameters, load_names

NAMES = load_names("python")


def capture_detections(frames):
    """Return the detections that a plugin's associator receives."""
    pipeline = Pipeline(load_preset("human", ["track.associator=probe_associator"]))
    with suppress(InputError):
        for frame in frames:
            pipeline.step(frame)
    pipeline.finish()
    return importlib.import_module("api_probe").received_detections[0]


@pytest.fixture(scope="module")
def instances(tmp_path_factory, plugin_directory):
    """Return a real instance for each key of the `members` table."""
    directory = tmp_path_factory.mktemp("instances")
    scene = Scene(cells=5, debris=0, width_px=128, height_px=96)
    simulation = Simulation(scene)
    frames = list(simulation.frames(0.1))
    tifffile.imwrite(directory / "video.tif", np.stack([frame.pixels for frame in frames]))
    pipeline = Pipeline()
    tables = Tables(directory / "tables", pipeline.preset)
    result = pipeline.step(frames[0])
    tables.add(result)
    rolling_stats = pipeline.stats()
    tables.close(pipeline.finish())
    points = Points.stack((truth.id, truth.xy_px, truth.t_s) for truth in simulation.truths(0.1))
    ruling_image = np.tile(np.where(np.arange(400) % 20 < 3, 50, 200).astype(np.uint8), (200, 1))
    with ExitStack() as stack:
        daemon = stack.enter_context(
            Daemon(Profile(simulation=scene), endpoint="tcp://127.0.0.1:0", out=directory / "run")
        )
        final_status = daemon.run(duration_s=0.1)
        yield {
            "frame": frames[0],
            "capture": Capture(um_per_px=0.5),
            "recording": stack.enter_context(
                open_recording(directory / "video.tif", fps=60, um_per_px=0.5)
            ),
            "pipeline": pipeline,
            "tables": tables,
            "result": result,
            "rolling_stats": rolling_stats,
            "detections": capture_detections(frames),
            "daemon": daemon,
            "final_status": final_status,
            "client": stack.enter_context(Client(daemon.endpoint)),
            "commander": Commander,  # Only methods are documented; an instance needs a live run.
            "run": stack.enter_context(Run(directory / "run")),
            "simulation": simulation,
            "truth": simulation.truth(0),
            "points": points,
            "scores": score(points, points),
            "ruling": find_ruling(ruling_image, any_lines=True),
            "fitted_classifier": GRLVQ().fit(np.arange(16.0).reshape(8, 2), [0] * 4 + [1] * 4),
            "image_analyser": entry_points(group="livetrack.analysers")["embryo"].load(),
        }


@pytest.mark.parametrize("module_name", NAMES["imports"])
def test_module_exports_documented_names(module_name):
    attrgetter(*NAMES["imports"][module_name])(importlib.import_module(module_name))


@pytest.mark.parametrize("qualified_name", NAMES["parameters"])
def test_callable_accepts_documented_keywords(qualified_name):
    actual_parameters = get_keyword_parameters(resolve_name(qualified_name))
    assert set(NAMES["parameters"][qualified_name]) <= actual_parameters


@pytest.mark.parametrize("qualified_name", NAMES["method_parameters"])
def test_method_accepts_documented_keywords(qualified_name, instances):
    instance_name, method_name = qualified_name.split(":")
    actual_parameters = get_keyword_parameters(attrgetter(method_name)(instances[instance_name]))
    assert set(NAMES["method_parameters"][qualified_name]) <= actual_parameters


@pytest.mark.parametrize("instance_name", NAMES["members"])
def test_instance_has_documented_members(instance_name, instances):
    attrgetter(*NAMES["members"][instance_name])(instances[instance_name])


@pytest.mark.parametrize("group", NAMES["entry_points"])
def test_entry_point_group_loads_shipped_names(group):
    for name in NAMES["entry_points"][group]:
        assert entry_points(group=group)[name].load() is not None
