"""Spectra of signals that have gaps."""

import numpy as np
from scipy.fft import next_fast_len, rfft

from livetrack.core.arrays import BoolArray, FloatArray
from livetrack.flagellum.parameters import WAVEFORM

_OVERSAMPLING = 2


class Spectrum:
    """Hann periodograms of the columns of an array, after removal of each column's mean.

    Args:
        values: (times, columns) samples, with NaN where one is missing.
        interval_s: Time between the rows.

    Attributes:
        means: Mean of each column, weighted by the window.
        coefficients: (frequencies, columns), scaled so that the squared magnitudes in a band sum
            to the squared amplitude of a sine in it.
        power: Mean of the squared magnitudes over the columns.
    """

    def __init__(self, values: FloatArray, interval_s: float) -> None:
        is_valid = ~np.isnan(values)
        window = np.hanning(len(values) + 2)[1:-1, None]
        weights = window * is_valid
        weight_sums = np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
        filled = np.where(is_valid, values, 0)
        self.means: FloatArray = (weights * filled).sum(axis=0) / weight_sums
        length = next_fast_len(_OVERSAMPLING * len(values), real=True)
        # Gaps reduce a sine's coefficient in proportion to the missing weight.
        gain = 2 / np.sqrt(length * (window**2).sum()) * window.sum()
        self.coefficients = rfft(weights * (filled - self.means) / weight_sums, length, 0) * gain
        self._column_power = self.coefficients.real**2 + self.coefficients.imag**2
        self.power: FloatArray = self._column_power.mean(axis=1)
        self.frequencies_hz = np.fft.rfftfreq(length, interval_s)
        self.resolution_hz = 1 / (len(values) * interval_s)

    def compute_quadrature(self, lag: int) -> FloatArray:
        """Return the magnitude of the quadrature spectrum between columns that are `lag` apart.

        A wave that travels along the columns contributes, but an oscillation of all in phase does
        not, and the noise of different columns cancels.
        """
        products = self.coefficients[:, :-lag] * self.coefficients[:, lag:].conj()
        return np.asarray(np.abs(products.imag.sum(axis=1)))

    def find_peak(self, values: FloatArray, min_hz: float) -> tuple[float, float] | None:
        """Return the interpolated frequency and the height of the highest peak from `min_hz` on.

        `values` are non-negative, with one for each of `frequencies_hz`.
        """
        values = values + np.finfo(float).tiny
        is_peak = (values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])
        indices = np.flatnonzero(is_peak & (self.frequencies_hz[1:-1] >= min_hz)) + 1
        if not len(indices):
            return None
        index = indices[values[indices].argmax()]
        left, centre, right = np.log(values[index - 1 : index + 2])
        offset = 0.5 * (left - right) / (left - 2 * centre + right)
        return float((index + offset) * self.frequencies_hz[1]), float(values[index])

    def select_band(self, centre_hz: float) -> BoolArray:
        """Return which frequencies belong to a harmonic at `centre_hz`."""
        half_width_hz = max(
            WAVEFORM.relative_bandwidth * centre_hz,
            WAVEFORM.min_bandwidth_bins * self.resolution_hz,
        )
        return np.abs(self.frequencies_hz - centre_hz) <= half_width_hz

    def measure_amplitudes(self, centre_hz: float) -> FloatArray:
        """Return each column's amplitude in the band of `centre_hz`, above the noise floor."""
        band = self.select_band(centre_hz)
        # The median of an exponential distribution is ln 2 times its mean.
        noise_power = np.median(self._column_power, axis=0) / np.log(2)
        power = self._column_power[band].sum(axis=0) - noise_power * np.count_nonzero(band)
        return np.asarray(np.sqrt(np.maximum(power, 0)))
