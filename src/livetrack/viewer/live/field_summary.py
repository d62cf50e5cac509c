"""Conversion of the live statistics to the summary type that `SummaryPanel` displays."""

from collections import Counter
from typing import Any

from livetrack.core.summary import FlaggedAssessment
from livetrack.motility.aggregation import FieldCount
from livetrack.motility.assessment import assess_sample
from livetrack.motility.grades import GRADE_GROUPS, GRADES, SCHEME_GRADES
from livetrack.motility.records import KINEMATIC_COLUMNS
from livetrack.motility.settings import ChamberSettings, SampleSettings
from livetrack.motility.statistics import MOTILITY_CLASSES
from livetrack.stream.messages import StatsMessage
from livetrack.viewer.display_frame import DisplayFrame


def build_field_summary(
    stats: StatsMessage, display_frame: DisplayFrame, preset: dict[str, Any] | None
) -> FlaggedAssessment:
    """Assess the visible cells as a sample of one field and one frame.

    Args:
        stats: Latest statistics of the stream.
        display_frame: Latest frame, which supplies the cells' grades.
        preset: The run's preset. With None, the grading scheme is inferred from the grades.
    """
    chamber = ChamberSettings(**preset["chamber"] if preset else {})
    sample = SampleSettings(**preset["sample"] if preset else {})
    grade_counts = Counter(display_frame.cells.grade.tolist())
    inferred_scheme = max(
        SCHEME_GRADES, key=lambda name: sum(grade_counts[code] for code in SCHEME_GRADES[name])
    )
    scheme = preset["motility"]["scheme"] if preset else inferred_scheme
    cells_by_grade: dict[str, float] = {}
    for name in MOTILITY_CLASSES:
        # Divide the class's percentage among its grades in proportion to their visible counts.
        codes = [code for code in SCHEME_GRADES[scheme] if GRADE_GROUPS[name][code]]
        weights = {code: grade_counts[code] + 1e-9 for code in codes}
        class_count = stats.cells * (getattr(stats, f"{name}_pct") or 0) / 100
        for code, weight in weights.items():
            cells_by_grade[str(GRADES[code])] = class_count / sum(weights.values()) * weight
    field_count = FieldCount(
        field=0,
        start_s=stats.t_s,
        duration_s=0.0,
        frames=1,
        area_um2=stats.area_um2,
        cells=stats.cells,
        by_grade=cells_by_grade,
        persistence=1.0,
        brief_cells=0.0,
        obscured_cells=0.0,
        debris=0.0,
        drift_um_s=0.0,
        hyperactivated_pct=stats.hyperactivated_pct,
        kinematics={name: getattr(stats, name, None) for name in KINEMATIC_COLUMNS},
    )
    return {
        **assess_sample([field_count], scheme, chamber, sample),
        "flags": [{"code": flag["code"], "message": flag["message"]} for flag in stats.flags],
    }
