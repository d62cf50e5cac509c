"""Training examples for the debris model: labelled detections in real and simulated images."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, override

import cv2
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from livetrack.acquire.files import open_recording
from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, GreyImage, UInt8Array
from livetrack.core.frame import Capture, Frame
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.subtractor import BackgroundSubtractor
from livetrack.detect.binning import BinnedImage
from livetrack.detect.debris.network import compute_context_features
from livetrack.detect.debris.polar_sampling import compute_ring_offsets, sample_rings
from livetrack.detect.peak_detector import PeakDetector
from livetrack.detect.settings import DetectSettings
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

VISEM_VIDEOS = ("11", "12", "19", "36")
VISEM_UM_PER_PX = 0.5

_EXECUTOR = RangeExecutor(1)


class Examples(NamedTuple):
    """Inputs and labels of the network, one row per detection."""

    rings: Float32Array
    is_cell: BoolArray
    context: Float32Array


class LabelledImage(NamedTuple):
    """An image and its ground truth."""

    image: GreyImage
    um_per_px: float
    cells_px: FloatArray
    ignored_px: FloatArray
    """Clusters and pinheads, which are neither cells nor debris."""
    match_radius_um: float
    """Maximum distance from a labelled centre to its detection."""
    log_size_sigma: float
    """Random error of the head length. Real heads vary, and stated pixel sizes are inexact."""
    heads: str = "bright"


class _AllForegroundSubtractor(BackgroundSubtractor):
    """Marks every pixel as moving, so that a single image yields the faint peaks too."""

    @override
    def update_mask(
        self, image: BinnedImage, illumination: float, noise: float, dt_s: float, mask: UInt8Array
    ) -> None:
        mask.fill(1)


def generate_visem_examples(
    directory: Path, video: str, seed: int, image_count: int = 500
) -> Examples:
    """Return examples from randomly augmented frames of one VISEM-Tracking video."""
    rng = np.random.default_rng([seed, int(video)])
    labels = dict(list(pd.read_csv(directory / "labels" / f"{video}.csv").groupby("frame")))
    frames = [entry for entry in _iter_visem_frames(directory, video) if entry[0] in labels]
    batches = []
    for choice in rng.integers(len(frames), size=image_count):
        index, image = frames[choice]
        xy_px = labels[index][["x", "y"]].to_numpy()
        is_sperm = labels[index]["class"].to_numpy() == 0
        labelled = LabelledImage(
            image,
            VISEM_UM_PER_PX,
            cells_px=xy_px[is_sperm],
            ignored_px=xy_px[~is_sperm],
            match_radius_um=5.5,
            log_size_sigma=0.12,
        )
        batches.append(_extract_examples(_augment_image(labelled, rng), rng))
    return concatenate_examples(batches)


def generate_simulated_examples(seed: int, image_count: int = 1500) -> Examples:
    """Return examples from images of random scenes."""
    rng = np.random.default_rng(seed)
    batches = [_extract_examples(_simulate_image(rng), rng) for _ in range(image_count)]
    return concatenate_examples(batches)


def concatenate_examples(batches: list[Examples]) -> Examples:
    """Return the rows of all `batches` in order."""
    return Examples(*(np.concatenate(column) for column in zip(*batches, strict=True)))


def _iter_visem_frames(directory: Path, video: str) -> Iterator[tuple[int, GreyImage]]:
    """Yield the index and pixels of every third frame of the clips, and of every still."""
    for path in sorted((directory / "clips").glob(f"{video}*.mp4")):
        with open_recording(path, um_per_px=VISEM_UM_PER_PX) as recording:
            for frame in recording.frames():
                if frame.index % 3 == 0:
                    yield frame.index, frame.pixels
    for path in sorted((directory / "stills" / video).glob("*.jpg")):
        yield int(path.stem), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


def _augment_image(labelled: LabelledImage, rng: np.random.Generator) -> LabelledImage:
    """Imitate other optics: change the scale, angle, focus, gamma and noise at random."""
    zoom = np.exp(rng.uniform(np.log(0.38), 0.3)) if rng.random() < 0.4 else 1.0
    height, width = labelled.image.shape
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-4, 4), 1.0) * zoom
    warp[:, 2] += rng.random(2)
    blur_px = np.hypot(0.4 / min(zoom, 1) * (zoom < 1), rng.exponential(0.5)) + 0.1
    image = _defocus_patches(_add_specks(labelled, rng), rng)
    image = cv2.GaussianBlur(image, (0, 0), blur_px)
    size = round(width * zoom), round(height * zoom)
    image = cv2.warpAffine(image, warp, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    background_level = np.median(image[::8, ::8])
    image = background_level * (image.clip(0) / background_level) ** rng.uniform(0.7, 1.4)
    image += rng.standard_normal(image.shape, np.float32) * rng.exponential(2)
    image = image.clip(0, rng.uniform(200, 400))
    is_inverted = rng.random() < 0.1  # A phase ring of the opposite sign.
    return labelled._replace(
        image=(400 - image if is_inverted else image).astype(np.uint16),
        heads="dark" if is_inverted else "bright",
        um_per_px=labelled.um_per_px / zoom,
        cells_px=labelled.cells_px @ warp[:, :2].T + warp[:, 2],
        ignored_px=labelled.ignored_px @ warp[:, :2].T + warp[:, 2],
    )


def _add_specks(labelled: LabelledImage, rng: np.random.Generator) -> Float32Array:
    """Return the image with dark granules, and with spots like vacuoles on some heads."""
    image = labelled.image.astype(np.float32)
    px_per_um = 1 / labelled.um_per_px
    vacuoles_px = labelled.cells_px[rng.random(len(labelled.cells_px)) < 0.15]
    vacuoles_px = vacuoles_px + rng.normal(0, 1.75 * px_per_um, vacuoles_px.shape)
    granules_px = rng.random((rng.integers(60), 2)) * image.shape[::-1]
    opacity = np.zeros_like(image)
    for xy_px in np.concatenate([vacuoles_px, granules_px]):
        size_px = rng.uniform(0.8, 2.0) * px_per_um * np.array([1, rng.uniform(1, 1.8)])
        ellipse = tuple(xy_px), tuple(size_px), rng.uniform(0, 180)
        cv2.ellipse(opacity, ellipse, rng.uniform(0.3, 0.9), cv2.FILLED)
    return image * (1 - cv2.GaussianBlur(opacity, (0, 0), 0.45 * px_per_um))


def _defocus_patches(image: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Blur random patches with the ring-shaped point spread function of a phase annulus."""
    radius_px = np.hypot(*np.mgrid[-9:10, -9:10])
    ring = np.exp(-(((radius_px - rng.uniform(1.5, 6)) / 0.8) ** 2))
    blurred = cv2.filter2D(image, -1, ring / ring.sum())
    patches = cv2.resize(rng.standard_normal((8, 10), np.float32), image.shape[::-1])
    return image + (3 * patches - 0.8).clip(0, 1) * (blurred - image)


def _simulate_image(rng: np.random.Generator) -> LabelledImage:
    um_per_px = float(np.exp(rng.uniform(np.log(0.2), np.log(1.3))))
    optics = str(rng.choice(["phase_contrast", "bright_field", "confocal"], p=[0.35, 0.45, 0.2]))
    scene = Scene(
        seed=int(rng.integers(10**6, 2**32)),
        optics=optics,
        um_per_px=um_per_px,
        width_px=round(200 / um_per_px),
        height_px=round(160 / um_per_px),
        cells=int(rng.integers(8, 60)),
        debris=int(rng.integers(10, 200)),
        mix=Mix(slp=2, ssp=1, nsp=1, np=1, hyperactivated=0.3, immotile=rng.uniform(1, 8)),
        blur_um=0.15 + rng.exponential(0.3),
        depth_um=1 + min(rng.exponential(7), 30),
        variation=rng.uniform(0.7, 1.5),
        noise=rng.uniform(0.003, 0.05),
        photons=float(np.exp(rng.uniform(np.log(10), np.log(300)))),
        exposure_ms=rng.uniform(1, 16),
    )
    simulation = Simulation(scene)
    t_s = rng.uniform(0, 5)
    labelled = LabelledImage(
        simulation.image(t_s, defocus_um=rng.exponential(1.5)),
        um_per_px,
        cells_px=simulation.truth(t_s).xy_px,
        ignored_px=np.empty((0, 2)),
        match_radius_um=3.0,
        log_size_sigma=0.2,
        heads="dark" if optics == "bright_field" else "bright",
    )
    if optics == "confocal":
        return labelled
    image = _add_specks(labelled, rng)
    image = cv2.GaussianBlur(image, (0, 0), rng.exponential(0.3) / um_per_px + 0.1)
    sharpening = rng.exponential(0.4) * (image - cv2.GaussianBlur(image, (0, 0), 1.5 / um_per_px))
    return labelled._replace(image=(image + sharpening).clip(0).astype(np.uint16))


def _extract_examples(labelled: LabelledImage, rng: np.random.Generator) -> Examples:
    """Detect the objects in an image, and label each by its match in the ground truth."""
    head_um = DetectSettings().head_um * np.exp(rng.normal(0, labelled.log_size_sigma))
    settings = DetectSettings(head_um=head_um, heads=labelled.heads)
    subtractor = _AllForegroundSubtractor("gmm", _EXECUTOR) if rng.random() < 0.3 else None
    frame = Frame.of(0, 0.0, labelled.image, Capture(labelled.um_per_px))
    detections = PeakDetector(settings, _EXECUTOR, subtractor=subtractor).detect(frame)
    xy_um, context = detections.xy_um, detections.context

    radius_um = labelled.match_radius_um
    distances_um = cdist(xy_um, labelled.cells_px * labelled.um_per_px)
    detection_rows, label_rows = linear_sum_assignment(np.minimum(distances_um, radius_um))
    is_cell = np.zeros(len(xy_um), bool)
    is_cell[detection_rows] = distances_um[detection_rows, label_rows] < radius_um
    # Exclude detections near an unmatched label, which may be displaced from its cell.
    unmatched_px = np.delete(labelled.cells_px, label_rows[is_cell[detection_rows]], axis=0)
    ambiguous_um = np.concatenate([labelled.ignored_px, unmatched_px]) * labelled.um_per_px
    is_usable = is_cell | (cdist(xy_um, ambiguous_um).min(axis=1, initial=np.inf) > 2 * radius_um)

    (contrast_gain,) = context.contrast_gains
    gain = contrast_gain * np.exp(rng.normal(0, 0.12))
    xy_px = context.convert_to_binned_px(xy_um[is_usable])
    offsets = compute_ring_offsets(context.px_per_unit)
    return Examples(
        rings=sample_rings(context.binned_pixels, offsets, xy_px, gain).astype(np.float16),
        is_cell=is_cell[is_usable],
        context=np.tile(compute_context_features(gain, context.peak_width), (len(xy_px), 1)),
    )
