"""A rule in Python: add a mark when the 90th percentile of VAP exceeds 60 µm/s.

livetrack demo --rules examples/python_rule.py
"""

import numpy as np

has_fired = False


def rule(sample):
    """Return the actions for this frame, if any."""
    global has_fired
    speeds = sample.cells["vap_um_s"]
    speeds = speeds[~np.isnan(speeds)]
    if has_fired or len(speeds) < 10 or (p90_um_s := np.percentile(speeds, 90)) < 60:
        return None
    has_fired = True
    return [{"action": "mark", "text": f"The fastest tenth swims at {p90_um_s:.0f} µm/s."}]
