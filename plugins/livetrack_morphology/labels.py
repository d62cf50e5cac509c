"""Labels and classes of heads."""

NORMAL, ABNORMAL, NOT_SPERM = LABELS = ("normal", "abnormal", "not_sperm")
SHAPES = ("tapered", "pyriform", "amorphous")
CLASS_NAMES = (NORMAL, *SHAPES, ABNORMAL, NOT_SPERM)
"""A class is a label, or the shape of an abnormal head."""
REFUSED = "refused"


def get_label(class_name: str) -> str:
    """Return the label of a class. Every shape is abnormal."""
    return ABNORMAL if class_name in SHAPES else class_name
