"""The example plate, with each condition's measured response beside the simulated one.

    python -m benchmarks.plate [--seed N] [--out DIR]

It is a live run of about 70 s, so run it on an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from livetrack import Daemon, load_profile, run_experiment
from livetrack.experiment.schema import load_experiment
from livetrack.simulate.wells import WellSimulation
from livetrack.stream.settings import EPHEMERAL_ENDPOINT

ROOT = Path(__file__).parents[1]
EXPERIMENT_PATH = ROOT / "examples" / "plate.yaml"
PROFILE_PATH = ROOT / "hardware_profiles" / "simulated_plate.toml"


def compute_true_changes(scene, well_name, elapsed_s):
    """Return the changes of a well's whole population over a time, bleaching included."""
    well = WellSimulation(scene, (ord(well_name[0]) - ord("A"), int(well_name[1:]) - 1))
    cells = well.population.select_rows(np.arange(scene.cells))
    time_factors, dff = (column[: scene.cells] for column in well.effect)
    was_motile = cells.beat_hz > 0
    is_motile = was_motile & (time_factors > 0)
    speeds_um_s = cells.speed_um_s
    speed_change_um_s = (time_factors * speeds_um_s)[is_motile].mean()
    speed_change_um_s -= speeds_um_s[was_motile].mean()
    mean_dff = np.average(dff, weights=cells.probe * cells.brightness)
    return {
        "motile_pct": 100 * (is_motile.mean() - was_motile.mean()),
        "vap_um_s": speed_change_um_s,
        "vsl_um_s": speed_change_um_s,
        "dff_Fluorescence": (1 + mean_dff) * np.exp(-scene.bleach_per_s * elapsed_s) - 1,
        "responding_pct_Fluorescence": 100 * np.mean(dff >= 0.2),
    }


def run_plate(experiment, profile, output_directory):
    """Return the results, and each row of conditions.csv that has a simulated value with that."""
    with Daemon(profile, endpoint=EPHEMERAL_ENDPOINT, threads=1) as daemon:
        results = run_experiment(daemon, experiment, output_directory)
    elapsed_s = {row["well"]: row["elapsed_s"] for row in results.wells}  # Of the last phase.
    true_changes = {
        condition.name: [
            compute_true_changes(profile.simulation, well, elapsed_s[well])
            for well in condition.wells
        ]
        for condition in experiment.conditions
    }
    return results, [
        (row, np.mean([changes[row["measure"]] for changes in true_changes[row["condition"]]]))
        for row in results.conditions
        if row["change"] is not None and row["measure"] in true_changes[row["condition"]][0]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    profile = load_profile(PROFILE_PATH)
    scene = profile.simulation.model_copy(update={"seed": options.seed})
    profile = profile.model_copy(update={"simulation": scene})
    with tempfile.TemporaryDirectory() as directory:
        _, rows = run_plate(load_experiment(EXPERIMENT_PATH), profile, options.out or directory)
    print("| Measure | Dose | Simulated | Measured | 95% interval |\n|---|---|---|---|---|")
    covered_count = 0
    for row, truth in rows:
        low, high = (
            np.nan if row[key] is None else row[key] for key in ("change_low", "change_high")
        )
        covered_count += low <= truth <= high or truth == row["change"]
        print(
            f"| {row['measure']} | {row['dose']:g} | {truth:.2f} | {row['change']:.2f} "
            f"| {'none' if np.isnan(low) else f'{low:.2f} to {high:.2f}'} |"
        )
    print(f"\n{covered_count} of {len(rows)} simulated values are recovered.")


if __name__ == "__main__":
    main()
