"""Direct implementation of Stauffer and Grimson's mixture, as a reference for the kernel."""

from dataclasses import dataclass

import numpy as np

from livetrack.detect.background.protocol import compute_learning_rate
from livetrack.detect.parameters import BACKGROUND


@dataclass(slots=True)
class _Component:
    weight: float
    mean: float
    variance: float

    def matches_value(self, value):
        return (value - self.mean) ** 2 < BACKGROUND.match_threshold * self.variance


def compute_reference_masks(images, noise):
    """Return the foreground mask of every image after the first, at 60 fps."""
    return np.apply_along_axis(
        lambda values: list(_classify_values(values.tolist(), noise)), 0, images
    )


def _classify_values(values, noise):
    """Yield whether each value of one pixel, after the first, is foreground."""
    initial_variance = BACKGROUND.initial_variance_factor * noise**2
    components = [
        _Component(1.0, values[0], initial_variance),
        _Component(0.0, 0.0, initial_variance),
        _Component(0.0, 0.0, initial_variance),
    ]
    for sample_count, value in enumerate(values[1:], 2):
        rate = compute_learning_rate(1 / 60, sample_count)
        rank = next((k for k, entry in enumerate(components) if entry.matches_value(value)), None)
        preceding_weight = sum(component.weight for component in components[:rank])
        yield rank is None or preceding_weight >= BACKGROUND.background_weight_fraction
        for k, component in enumerate(components):
            component.weight = (1 - rate) * component.weight + rate * (k == rank)
        if rank is None:
            components[-1] = _Component(rate, value, initial_variance)
        else:
            match = components[rank]
            step = rate / match.weight
            error = value - match.mean
            match.mean += step * error
            match.variance = max((1 - step) * match.variance + step * error**2, noise**2)
        total_weight = sum(component.weight for component in components)
        for component in components:
            component.weight /= total_weight
        components.sort(key=lambda component: -component.weight / component.variance**0.5)
