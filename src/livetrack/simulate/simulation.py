"""The images and the ground truth of a scene, at any time and in any order."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray, GreyImage, IntArray
from livetrack.core.frame import Capture, Frame
from livetrack.errors import ConfigurationError
from livetrack.simulate.appearance import generate_appearances
from livetrack.simulate.artefacts import compress_jpeg, generate_artefacts
from livetrack.simulate.disturbances import apply_disturbances
from livetrack.simulate.flagella import (
    TrueFlagella,
    compute_flagellum_lengths,
    compute_true_flagella,
    flatten_tails,
)
from livetrack.simulate.population import Population, StringArray
from livetrack.simulate.render import render_objects, render_tail_mask
from livetrack.simulate.scene import Scene
from livetrack.simulate.sensor import SimulatedSensor
from livetrack.simulate.tiling import TiledSample, VisibleObjects
from livetrack.simulate.wave_scene import (
    WAVE_MODES,
    generate_wave_appearances,
    render_wave_contrast,
)

_SAMPLE_STREAM, _APPEARANCE_STREAM, _SENSOR_STREAM, _NOISE_STREAM, _CLOCK_STREAM = range(5)
_ARTEFACT_STREAM = 5
MAX_ABSENCE_S = 0.5
"""Time out of view after which a returning cell starts a new track."""


@dataclass(frozen=True, slots=True)
class GroundTruth:
    """Columns with the objects whose centres are in view."""

    id: IntArray
    """Unique for each cell that enters. For scoring, see `Simulation.truths`."""
    xy_px: FloatArray
    """(n, 2) centre of the head, or in confocal images of the midpiece."""
    t_s: FloatArray
    """Time of each position: the frame's, plus the row's delay in a scanned image."""
    angle_rad: FloatArray
    """Direction of the head, from the x axis towards the y axis."""
    on_paper: Population
    """Nominal parameters of each object."""

    def __len__(self) -> int:
        return len(self.id)

    @property
    def kind(self) -> StringArray:
        """A key of `Mix`, or for debris of `DebrisMix`."""
        return self.on_paper.kind


class Simulation:
    """One realization of a scene. It is immutable, so threads may share it."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.capture = Capture(
            scene.um_per_px,
            exposure_ms=1000 * scene.effective_exposure_s or None,
            line_time_s=scene.line_time_s,
            bit_depth=scene.bit_depth,
        )
        self.channels = ("sperm", "probe") if scene.probe else ("sperm",)
        self._sample = TiledSample(scene, self._create_rng(_SAMPLE_STREAM))
        self.population = self._sample.population
        generate = generate_wave_appearances if scene.optics in WAVE_MODES else generate_appearances
        self._appearances, self._primitives = generate(
            scene, self.population, self._create_rng(_APPEARANCE_STREAM)
        )
        if scene.flat_tails:
            flatten_tails(self._appearances)
        self._sensor = SimulatedSensor(scene, self._create_rng(_SENSOR_STREAM))
        self._artefacts = generate_artefacts(scene, self._create_rng(_ARTEFACT_STREAM))
        self.shape = scene.height_px, scene.width_px
        self.dtype = self._sensor.dtype

    def truth(self, t_s: float, stage_um: tuple[float, float] = (0.0, 0.0)) -> GroundTruth:
        """Return the cells in `image(t_s, stage_um)`."""
        return self._compute_truth(t_s, stage_um, select_cells=True)

    def debris(self, t_s: float, stage_um: tuple[float, float] = (0.0, 0.0)) -> GroundTruth:
        """Return the debris in `image(t_s, stage_um)`."""
        return self._compute_truth(t_s, stage_um, select_cells=False)

    def compute_flagella(self, t_s: float) -> TrueFlagella:
        """Return the flagella of the cells of `truth(t_s)`, in the same order."""
        t_s, stage_um, _ = apply_disturbances(self.scene, t_s, (0.0, 0.0))
        objects = self._sample.find_visible_objects(t_s, stage_um)
        rows = self._select_rows_in_view(objects, select_cells=True)
        return compute_true_flagella(
            self._appearances[objects.population_index[rows]],
            objects.position_px[rows] * self.scene.um_per_px,
            objects.pose.select_rows(rows),
        )

    @property
    def max_flagellum_length_um(self) -> float:
        """Length of the longest flagellum in the sample."""
        return float(compute_flagellum_lengths(self._appearances).max(initial=0))

    def image(
        self,
        t_s: float,
        stage_um: tuple[float, float] = (0.0, 0.0),
        defocus_um: float = 0.0,
        light: float = 1.0,
        channel: int = 0,
        smear_s: float | None = None,
    ) -> GreyImage:
        """Render one image.

        Args:
            t_s: Time of the image.
            stage_um: Position of pixel (0, 0) on the sample.
            defocus_um: Height of the focal plane. 5 µm is visibly blurred; 30 µm leaves little.
            light: Illumination relative to the nominal.
            channel: 0, or 1 for the probe.
            smear_s: Duration of the motion blur; by default the scene's exposure.
        """
        scene = self.scene
        if not 0 <= channel < len(self.channels):
            raise ConfigurationError(
                f"The scene has no channel {channel}; set probe for a second one."
            )
        t_s, stage_um, lamp = apply_disturbances(scene, t_s, stage_um)
        objects = self._sample.find_visible_objects(t_s, stage_um)
        gains = self.population.brightness[objects.population_index]
        if channel:
            gains *= self.get_probe_levels(t_s)[objects.population_index]
        if scene.optics == "confocal":
            gains *= math.exp(-scene.bleach_per_s * t_s)
        smear_s = scene.effective_exposure_s if smear_s is None else smear_s
        contrast_image = self._render_contrast(objects, gains, float(defocus_um), smear_s)
        noise_rng = self._create_rng(_NOISE_STREAM, channel, round(t_s * 1e6) % 2**63)
        pixels = self._sensor.read_image(contrast_image, max(lamp * float(light), 0.0), noise_rng)
        if self._artefacts:
            max_value = 2**scene.bit_depth - 1
            image = self._artefacts.apply(pixels.astype(np.float32), max_value)
            pixels = np.rint(image.clip(0, max_value)).astype(self.dtype)
        return compress_jpeg(pixels, scene.jpeg_quality) if scene.jpeg_quality else pixels

    def get_probe_levels(self, t_s: float) -> FloatArray:
        """Return the `probe` of each object at a time."""
        return self.population.probe

    def render_tail_mask(self, t_s: float) -> Float32Array:
        """Return an image with 1 on the centre lines of the tails in `image(t_s)`."""
        t_s, stage_um, _ = apply_disturbances(self.scene, t_s, (0.0, 0.0))
        objects = self._sample.find_visible_objects(t_s, stage_um)
        rows = np.ascontiguousarray(objects.population_index)
        return render_tail_mask(
            self.shape,
            self._appearances,
            rows,
            objects.position_px,
            objects.pose,
            self.scene.um_per_px,
        )

    def iter_times(self, duration_s: float = math.inf, fps: float | None = None) -> Iterator[float]:
        """Yield the frame times from 0 up to `duration_s`, at `fps` or else the scene's rate."""
        fps = fps or self.scene.fps
        rng = self._create_rng(_CLOCK_STREAM)
        for index in itertools.count():
            if index >= duration_s * fps - 1e-6:
                return
            jitter = self.scene.time_jitter * rng.uniform(-1, 1) if index else 0.0
            yield (index + jitter) / fps

    def frames(self, duration_s: float = math.inf) -> Iterator[Frame]:
        """Yield the frames of the first `duration_s`."""
        channel_indices = range(len(self.channels))
        for index, t_s in enumerate(self.iter_times(duration_s)):
            planes = tuple(self.image(t_s, channel=channel) for channel in channel_indices)
            yield Frame(index, planes, (t_s,) * len(planes), self.capture, channels=self.channels)

    def truths(self, duration_s: float = math.inf) -> Iterator[GroundTruth]:
        """Yield the ground truth of each of `frames`, with track ids that count from 0.

        In `truth`, a cell that returns to the view keeps its id after any absence. Here it gets a
        new id after `MAX_ABSENCE_S`, as a tracker cannot be expected to keep it.
        """
        # Columns of the cells that were in view recently.
        object_ids = track_ids = np.empty(0, np.int64)
        last_visible_s = np.empty(0)
        track_count = 0
        for t_s in self.iter_times(duration_s):
            truth = self.truth(t_s)
            _, truth_rows, recent_rows = np.intersect1d(
                truth.id, object_ids, assume_unique=True, return_indices=True
            )
            ids = np.full(len(truth), -1)
            ids[truth_rows] = track_ids[recent_rows]
            new_count = len(truth) - len(truth_rows)
            ids[ids < 0] = track_count + np.arange(new_count)
            track_count += new_count
            yield replace(truth, id=ids)
            can_return = t_s - last_visible_s <= MAX_ABSENCE_S
            can_return[recent_rows] = False
            object_ids = np.append(truth.id, object_ids[can_return])
            track_ids = np.append(ids, track_ids[can_return])
            last_visible_s = np.append(np.full(len(truth), t_s), last_visible_s[can_return])

    def _render_contrast(
        self, objects: VisibleObjects, gains: FloatArray, defocus_um: float, smear_s: float
    ) -> Float32Array:
        scene = self.scene
        if scene.optics in WAVE_MODES:
            return render_wave_contrast(
                scene, self._appearances, self._primitives, objects, gains, defocus_um, smear_s
            )
        contrast_image = np.zeros(self.shape, np.float32)
        render_objects(
            contrast_image,
            self._appearances,
            self._primitives,
            np.ascontiguousarray(objects.population_index),
            objects.position_px,
            objects.pose,
            gains,
            scene.um_per_px,
            scene.blur_um,
            defocus_um,
            smear_s,
        )
        return contrast_image

    def _compute_truth(
        self, t_s: float, stage_um: tuple[float, float], *, select_cells: bool
    ) -> GroundTruth:
        t_s, stage_um, _ = apply_disturbances(self.scene, t_s, stage_um)
        objects = self._sample.find_visible_objects(t_s, stage_um)
        rows = self._select_rows_in_view(objects, select_cells=select_cells)
        position_px = objects.position_px[rows]
        return GroundTruth(
            id=objects.id[rows],
            xy_px=np.column_stack([position_px.real, position_px.imag]),
            t_s=t_s + position_px.imag * self.scene.line_time_s,
            angle_rad=(objects.pose.heading_rad + objects.pose.yaw_rad)[rows] % (2 * np.pi),
            on_paper=self.population.select_rows(objects.population_index[rows]),
        )

    def _select_rows_in_view(self, objects: VisibleObjects, *, select_cells: bool) -> IntArray:
        is_cell = objects.population_index < self.scene.cells
        rows = np.flatnonzero(objects.is_in_view & (is_cell == select_cells))
        return rows[np.argsort(objects.population_index[rows], kind="stable")]

    def _create_rng(self, *stream_key: int) -> np.random.Generator:
        """Return an independent stream, so that the optics and the rate affect no trajectory."""
        return np.random.default_rng([self.scene.seed, *stream_key])
