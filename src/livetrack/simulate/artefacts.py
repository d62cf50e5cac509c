"""Structures that are fixed in the image: on the slide, in the optics, or added by the camera."""

import cv2
import numpy as np
from numpy.random import Generator

from livetrack.core.arrays import Float32Array, FloatArray, GreyImage
from livetrack.simulate.scene import Scene

_FRACTION_BITS = 4
_CAPTION_WORDS = ("20x", "10 um", "00:08:36", "REC", "Sample 09", "2024-06-30", "50 fps", "Phase")


class Artefacts:
    """A transmission image and an opaque overlay, to which each method adds one random structure.

    Args:
        shape: Height and width of the image.
        um_per_px: Pixel size.
        rng: Generator of the positions and shapes.
    """

    def __init__(self, shape: tuple[int, int], um_per_px: float, rng: Generator) -> None:
        self.transmission = np.ones(shape, np.float32)
        self.overlay = np.zeros(shape, np.float32)
        """Added intensity, as a fraction of full scale."""
        self._shape = shape
        self._um_per_px = um_per_px
        self._rng = rng

    def apply(self, image: Float32Array, full_scale: float) -> Float32Array:
        """Return an image with the artefacts, given its value at saturation."""
        return np.asarray(image * self.transmission + full_scale * self.overlay, np.float32)

    def add_fibre(self, contrast: float) -> None:
        """Add a curved strand that is thicker than a tail."""
        rng = self._rng
        angles_rad = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.2, rng.integers(6, 40)).cumsum()
        steps_px = 3 / self._um_per_px * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
        points_px = steps_px.cumsum(axis=0)
        points_px += self._sample_point() - points_px.mean(axis=0)
        self._add_lines([points_px], rng.uniform(0.8, 3), contrast)

    def add_scratch(self, contrast: float) -> None:
        """Add a straight line."""
        rng = self._rng
        angle_rad = rng.uniform(0, np.pi)
        half_px = rng.uniform(8, 150) / self._um_per_px
        offset_px = half_px * np.array([np.cos(angle_rad), np.sin(angle_rad)])
        points_px = self._sample_point() + np.array([-offset_px, offset_px])
        self._add_lines([points_px], rng.uniform(0.4, 1.8), contrast)

    def add_ruling(self, spacing_um: float, contrast: float) -> None:
        """Add the square grid of a counting chamber, slightly rotated."""
        extent_px = float(np.hypot(*self._shape))
        spacing_px = spacing_um / self._um_per_px
        offsets_px = np.arange(-extent_px, extent_px, spacing_px)[:, None]
        lines = offsets_px + 1j * np.array([-extent_px, extent_px])
        lines = np.concatenate([lines, 1j * lines]) * np.exp(1j * self._rng.normal(0, 0.08))
        lines_px = np.stack([lines.real, lines.imag], axis=-1) + self._sample_point()
        self._add_lines(list(lines_px), self._rng.uniform(0.8, 2.5), contrast)

    def add_bubble(self) -> None:
        """Add an air bubble: a dark edge with a bright fringe, which crosses the view."""
        rng = self._rng
        distance_um = self._sample_circle_distance(5 * 60 ** rng.random())
        width_um = rng.uniform(0.8, 4)
        edge = np.exp(-np.minimum((distance_um / width_um) ** 4, 30))
        fringe_um = distance_um - rng.choice([-1.5, 1.5]) * width_um
        fringe = np.exp(-np.minimum((fringe_um / (0.5 * width_um)) ** 2, 30))
        self.transmission *= 1 - rng.uniform(0.4, 0.95) * edge + rng.uniform(0, 0.5) * fringe

    def add_dust(self, contrast: float) -> None:
        """Add the diffraction rings of a particle far from the focal plane."""
        radius = self._compute_distance_um(self._sample_point()) / self._rng.uniform(2, 9)
        phase_rad = self._rng.uniform(2, 6) * radius**2 + self._rng.uniform(0, 2 * np.pi)
        envelope = np.exp(-np.minimum(radius**2, 30))
        self.transmission *= 1 + contrast * envelope * np.cos(phase_rad)

    def add_field_stop(self, centre_px: FloatArray, radius_px: float) -> None:
        """Darken everything outside a circle."""
        distance_um = self._compute_distance_um(centre_px) - radius_px * self._um_per_px
        self.transmission *= np.clip(0.5 - distance_um / self._rng.uniform(1, 8), 0.03, 1)

    def add_caption(self) -> None:
        """Add a line of white or black text, and a scale bar."""
        rng = self._rng
        mask = np.zeros(self._shape, np.uint8)
        x, y = (self._sample_point() * (0.6, 0.9)).astype(int).tolist()
        text = " ".join(rng.choice(_CAPTION_WORDS, 3))
        font = int(rng.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_COMPLEX]))
        scale, thickness = rng.uniform(0.3, 1.0), int(rng.integers(1, 3))
        cv2.putText(mask, text, (x, y + 10), font, scale, 255, thickness, cv2.LINE_AA)
        cv2.rectangle(
            mask, (x, y + 20), (x + int(rng.integers(20, 90)), y + 20 + thickness), 255, -1
        )
        opacity = mask / np.float32(255)
        self.transmission *= 1 - opacity
        self.overlay += opacity * ((rng.random() < 0.7) - self.overlay)

    def _add_lines(self, lines_px: list[FloatArray], width_um: float, contrast: float) -> None:
        """Add (n, 2) polylines, with a halo of the opposite sign."""
        mask = np.zeros(self._shape, np.uint8)
        width_px = width_um / self._um_per_px
        points = [np.rint(line * 2**_FRACTION_BITS).astype(np.int32) for line in lines_px]
        cv2.polylines(mask, points, False, 255, max(int(width_px), 1), cv2.LINE_AA, _FRACTION_BITS)
        line = cv2.GaussianBlur(mask / np.float32(255), (0, 0), self._rng.uniform(0.5, 1.5))
        halo = self._rng.uniform(0, 1.2) * cv2.GaussianBlur(line, (0, 0), 1 + 0.6 * width_px)
        self.transmission *= np.exp(np.float32(contrast) * (line - halo))

    def _sample_point(self) -> FloatArray:
        return self._rng.random(2) * self._shape[::-1]

    def _sample_circle_distance(self, radius_um: float) -> Float32Array:
        """Return each pixel's signed distance from a random circle through the image, in µm."""
        angle_rad = self._rng.uniform(0, 2 * np.pi)
        offset_px = radius_um / self._um_per_px * np.array([np.cos(angle_rad), np.sin(angle_rad)])
        return self._compute_distance_um(self._sample_point() + offset_px) - radius_um

    def _compute_distance_um(self, point_px: FloatArray) -> Float32Array:
        y, x = (np.arange(side, dtype=np.float32) for side in self._shape)
        squared_px = (x - float(point_px[0])) ** 2 + (y[:, None] - float(point_px[1])) ** 2
        return np.asarray(np.sqrt(squared_px) * self._um_per_px, np.float32)


def generate_artefacts(scene: Scene, rng: Generator) -> Artefacts | None:
    """Return the artefacts of a scene, or None if it has none."""
    counts = scene.fibres, scene.scratches, scene.bubbles, scene.captions
    if not (any(counts) or scene.ruling_um or scene.field_stop):
        return None
    artefacts = Artefacts((scene.height_px, scene.width_px), scene.um_per_px, rng)
    for _ in range(scene.fibres):
        artefacts.add_fibre(-rng.uniform(0.3, 0.9))
    for _ in range(scene.scratches):
        artefacts.add_scratch(rng.choice([-1, 1]) * rng.uniform(0.15, 0.5))
    for _ in range(scene.bubbles):
        artefacts.add_bubble()
    if scene.ruling_um:
        artefacts.add_ruling(scene.ruling_um, -0.6)
    if scene.field_stop:
        size_px = np.array([scene.width_px, scene.height_px])
        artefacts.add_field_stop(size_px / 2, 0.5 * size_px.max())
    for _ in range(scene.captions):
        artefacts.add_caption()
    return artefacts


def compress_jpeg(image: GreyImage, quality: int) -> GreyImage:
    """Return an 8-bit image after JPEG compression at a quality from 1 to 100."""
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
