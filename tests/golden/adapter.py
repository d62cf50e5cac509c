"""Convert pipeline results and result files to plain values under stable reference keys.

This is the only module that reads undocumented attributes of `Result`. The keys are written out,
so renaming an attribute does not change the reference outputs.
"""

import csv
import json
import math

import cv2
import numpy as np

from livetrack.motility.grades import GRADES

EXCLUDED_KEYS = {
    *("message", "notice", "reason"),  # Prose.
    *("recording", "livetrack", "plugins", "decided_at"),  # Path, version, device and wall clock.
    "preset",  # Input rather than output.
}
KINEMATICS_KEYS = (
    *("vcl_um_s", "vsl_um_s", "vap_um_s", "lin", "str", "wob"),
    *("alh_um", "alh_max_um", "bcf_hz", "mad_deg", "dnc_um2_s"),
)
SAMPLING_INTERVAL_FRAMES = 15


def to_serializable(value):
    """Return `value` as JSON types, with six significant digits and None in place of NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {
            key: to_serializable(item) for key, item in value.items() if key not in EXCLUDED_KEYS
        }
    if isinstance(value, list | tuple):
        return [to_serializable(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def describe_image(pixels):
    """Return the format, the moments and a 4×4 grid of block means of an image."""
    return {
        "dtype": str(pixels.dtype),
        "shape": pixels.shape,
        "standard_deviation": pixels.std(),
        "mean_absolute_gradient": np.abs(np.diff(pixels.astype(float))).mean(),
        "block_means": cv2.resize(pixels.astype(float), (4, 4), interpolation=cv2.INTER_AREA),
    }


def describe_stats(stats):
    """Return the rolling statistics of `Pipeline.stats`."""
    return {
        "cell_count": stats.cells,
        "motile_pct": stats.motile_pct,
        "progressive_pct": stats.progressive_pct,
        "non_progressive_pct": stats.non_progressive_pct,
        "immotile_pct": stats.immotile_pct,
        "hyperactivated_pct": stats.hyperactivated_pct,
        "vcl_um_s": stats.vcl_um_s,
        "vsl_um_s": stats.vsl_um_s,
        "vap_um_s": stats.vap_um_s,
        "lin": stats.lin,
        "alh_um": stats.alh_um,
        "bcf_hz": stats.bcf_hz,
        "drift_um_s": stats.drift_um_s,
        "flag_codes": sorted(flag.code for flag in stats.flags),
    }


def describe_stages(results):
    """Return the output of each stage: counts for every frame, and rows for sampled frames."""
    sampled_results = results[::-SAMPLING_INTERVAL_FRAMES][::-1]
    return {
        # `Result` holds detections as the positions of the measured tracks.
        "detections": {
            "counts": [result.tracks.measured.sum() for result in results],
            "frames": {
                str(result.frame): {"xy_um": result.tracks.xy_um[result.tracks.measured]}
                for result in [results[0], *sampled_results]
            },
        },
        "tracks": {
            "counts": [len(result.tracks.id) for result in results],
            "coasting_counts": [result.tracks.coasting.sum() for result in results],
            "confirmed_counts": [result.tracks.confirmed.sum() for result in results],
            "frames": {
                str(result.frame): {
                    "track_id": result.tracks.id,
                    "xy_um": result.tracks.xy_um,
                    "t_s": result.tracks.t_s,
                    "is_measured": result.tracks.measured,
                    "is_visible": result.tracks.visible,
                }
                for result in sampled_results
            },
        },
        "classification": {
            "cell_track_ids": [result.tracks.id[result.tracks.is_cell] for result in results],
            "published_track_ids": [result.cells.id for result in results],
        },
        "view": {
            "field_index": [result.view.field for result in results],
            "is_settled": [result.view.settled for result in results],
            "changes": [
                [result.frame, result.view.change] for result in results if result.view.change
            ],
        },
        "motility": {
            str(result.frame): {
                "grade": [GRADES[code] for code in result.cells.grade],
                "drift_um_s": result.motility.drift_um_s,
                **{key: result.latest(key) for key in KINEMATICS_KEYS},
            }
            for result in sampled_results[::-3]
        },
        "image_quality": {
            str(result.frame): {
                "relative_object_size": result.image_quality.size_ratio,
                "is_sharp": result.image_quality.is_pixel_limited,
                "saturated_fraction": result.image_quality.saturated_area_ratio,
                "clumped_fraction": result.image_quality.clumped_fraction,
                "is_out_of_focus": result.image_quality.is_out_of_focus,
            }
            for result in results
            if result.image_quality is not None
        },
        "fluorescence": {
            str(result.frame): {
                reading.channel: {
                    "track_id": reading.id,
                    "intensity": reading.intensity,
                    "background": reading.background,
                    "status_code": reading.status,
                }
                for reading in result.readings
            }
            for result in sampled_results
            if result.readings
        },
    }


def parse_csv_value(text):
    """Return a CSV field as a number or decoded JSON if possible, and None if it is empty."""
    try:
        return json.loads(text) if text else None
    except ValueError:
        return text


def read_result_files(output_directory):
    """Return `summary.json`, the columns of each CSV file and a description of each thumbnail."""
    summary = json.loads((output_directory / "summary.json").read_bytes())
    summary["flags"].sort(key=lambda flag: flag["code"])
    files = {"summary.json": summary}
    for path in sorted(output_directory.glob("*.csv")):
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        files[path.name] = {
            name: [parse_csv_value(row[index]) for row in rows] for index, name in enumerate(header)
        }
    for path in sorted(output_directory.glob("field_*.png")):
        files[path.name] = describe_image(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
    return files
