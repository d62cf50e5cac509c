"""A simulated plate: a separate sample in each well, which responds to a drug."""

import math
from typing import NamedTuple, override

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.simulate.motion import Pose, TrajectoryModel
from livetrack.simulate.scene import PlateScene, Scene
from livetrack.simulate.simulation import Simulation

CALCIUM_RISE_S = 0.2
"""Time constant with which the probe's intensity follows the drug."""

type WellIndex = tuple[int, int]
"""Row and column, from 0."""


class DrugEffect(NamedTuple):
    """The response of each object in one well."""

    time_factors: FloatArray
    """Factor on the speed and the beat frequency. It is 0 for a cell that stops."""
    dff: FloatArray
    """Final relative rise of the probe's intensity."""


class _DrugTrajectoryModel(TrajectoryModel):
    """The paths of another model, which each object traverses at a new rate from `added_s`."""

    def __init__(self, model: TrajectoryModel, time_factors: FloatArray, added_s: float) -> None:
        self._model = model
        self._time_factors = time_factors
        self._added_s = added_s

    @override
    def compute_pose(self, rows: IntArray, t_s: FloatArray) -> Pose:
        factors = np.where(t_s > self._added_s, self._time_factors[rows], 1.0)
        pose = self._model.compute_pose(rows, self._added_s + factors * (t_s - self._added_s))
        return pose._replace(velocity_um_s=factors * pose.velocity_um_s)


class WellSimulation(Simulation):
    """The sample in one well of `scene.plate`.

    Attributes:
        effect: The response to the well's dose.
        added_s: The time of `add_drug`, or infinity.
    """

    def __init__(self, scene: Scene, well: WellIndex) -> None:
        assert scene.plate is not None
        rng = np.random.default_rng([scene.seed, *well])
        super().__init__(scene.model_copy(update={"seed": int(rng.integers(2**32))}))
        self.effect = self._generate_effect(scene.plate, scene.plate.doses[well[0]][well[1]], rng)
        self.added_s = math.inf
        # The full response must not saturate the camera.
        self._resting_probe_levels = self.population.probe / (1 + scene.plate.dff)

    def add_drug(self, t_s: float) -> None:
        """Start the response at a time, unless it has started."""
        if self.added_s == math.inf:
            self.added_s = t_s
            model = self._sample.trajectory_model
            self._sample.trajectory_model = _DrugTrajectoryModel(
                model, self.effect.time_factors, t_s
            )

    @override
    def get_probe_levels(self, t_s: float) -> FloatArray:
        rise = -math.expm1(min(self.added_s - t_s, 0) / CALCIUM_RISE_S)
        return self._resting_probe_levels * (1 + rise * self.effect.dff)

    def _generate_effect(
        self, plate: PlateScene, dose: float, rng: np.random.Generator
    ) -> DrugEffect:
        sigma = plate.well_variation
        strength = plate.compute_occupancy(dose) * rng.lognormal(-(sigma**2) / 2, sigma)
        motile_rows = rng.permutation(np.flatnonzero(self.population.beat_hz > 0))
        time_factors = np.ones(len(self.population))
        time_factors[motile_rows] = max(1 + plate.speed_change * strength, 0)
        time_factors[motile_rows[: round(plate.immobilized * strength * len(motile_rows))]] = 0
        dff = np.zeros(len(self.population))
        responding_rows = rng.permutation(self.scene.cells)
        dff[responding_rows[: round(plate.responding * self.scene.cells)]] = plate.dff * strength
        return DrugEffect(time_factors, dff)


class SimulatedPlate:
    """The wells of a scene that has a `plate`. Each is created when it is first used."""

    def __init__(self, scene: Scene) -> None:
        assert scene.plate is not None
        self._plate = scene.plate
        self._scenes = scene, scene.create_fluorescence_scene()
        self._wells: dict[WellIndex, list[WellSimulation]] = {}
        self.get_simulations(0j)[1].image(0, channel=1)  # Compiling later would stall the camera.

    def get_simulations(self, position_um: complex) -> list[WellSimulation]:
        """Return the well nearest to a stage position, in transmitted light and in fluorescence."""
        doses, spacing_um = self._plate.doses, self._plate.spacing_um
        row = min(max(round(-position_um.imag / spacing_um), 0), len(doses) - 1)
        well = row, min(max(round(position_um.real / spacing_um), 0), len(doses[row]) - 1)
        if well not in self._wells:
            self._wells.setdefault(well, [WellSimulation(scene, well) for scene in self._scenes])
        return self._wells[well]

    def add_drug(self, position_um: complex, t_s: float) -> None:
        """Add its dose to the well nearest to a stage position."""
        for simulation in self.get_simulations(position_um):
            simulation.add_drug(t_s)
