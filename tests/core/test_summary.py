import json

from pydantic import TypeAdapter

from livetrack import analyze, load_preset
from livetrack.analysis.batch import JobOutcome, write_pooled_results
from livetrack.analysis.jobs import Job, ReadOptions
from livetrack.core.sample_summary import SampleKeys
from livetrack.core.summary import Summary
from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.store.corrections import AddedCell, Corrections


def test_summary_type_validates_single_and_pooled_summaries(tmp_path):
    scene = Scene(cells=6, debris=0, width_px=200, height_px=160, probe=True, optics="confocal")
    path = write_simulation(scene, 2.5, tmp_path)
    preset = load_preset(
        "human", ["chamber.depth_um=20", "sample.volume_ml=3", "sample.replicates=2"]
    )
    corrections = Corrections(excluded=[0], added=[AddedCell(0, 20, 20), AddedCell(9, 20, 20)])
    jobs = [Job(path, tmp_path / "sample" / name, preset, ReadOptions()) for name in ("a", "b")]
    outcomes = [
        JobOutcome(
            job, analyze(path, job.folder, preset=preset, channel=0, corrections=corrections)
        )
        for job in jobs
    ]
    single = outcomes[0].summary
    pooled = write_pooled_results(outcomes, tmp_path / "sample", preset)

    # An empty value would leave its nested type unchecked.
    for key in "fields", "flags", "reference", "pictures", "fluorescence", "corrections":
        assert single[key], key
    assert pooled["replicates"]
    assert pooled["agreement"]
    assert (
        single.keys() | pooled.keys() | SampleKeys.__optional_keys__
        == Summary.__required_keys__ | Summary.__optional_keys__
    )
    assert single.keys() & pooled.keys() == Summary.__required_keys__ | {
        "analysed_late",
        "candidate_count",
        "count_agreement",
        "examined_volume_nl",
        "excluded_area_pct",
        "excluded_s",
    }
    adapter = TypeAdapter(Summary)
    for summary in single, pooled:
        assert type(summary) is dict
        assert adapter.validate_json(json.dumps(summary), strict=True, extra="forbid") == summary
