"""Colour and label of each grade, for reports, videos and the viewer.

The colours are Okabe and Ito's, which remain distinct under the common colour vision deficiencies.
Each grade of a scheme has its own hue. Progressive grades are red to yellow.
"""

_VERMILION, _ORANGE, _YELLOW = "#d55e00", "#e69f00", "#f0e442"
_PURPLE, _BLUE, _GREY = "#cc79a7", "#0072b2", "#bbbbbb"

GRADE_COLOURS: dict[str | None, str] = {
    **dict.fromkeys(("a", "progressive", "SLP"), _VERMILION),
    **dict.fromkeys(("b", "SSP"), _YELLOW),
    "NSP": _ORANGE,
    **dict.fromkeys(("c", "non_progressive", "NP"), _PURPLE),
    **dict.fromkeys(("d", "immotile"), _BLUE),
    None: _GREY,
}
"""Keyed by the names in `livetrack.motility.grades.GRADES`. None is a cell that has no grade."""

CANDIDATE_COLOUR = "#009e73"
"""Okabe and Ito's green, for an unconfirmed candidate."""

FLAGELLUM_COLOUR = "#56b4e9"
"""Okabe and Ito's sky blue, for a traced flagellum."""

GRADE_LABELS: dict[str | None, str] = {
    "a": "a, rapid progressive",
    "b": "b, slow progressive",
    "c": "c, non-progressive",
    "d": "d, immotile",
    "progressive": "Progressive",
    "non_progressive": "Non-progressive",
    "immotile": "Immotile",
    "SLP": "SLP, straight and fast",
    "SSP": "SSP, straight and slow",
    "NSP": "NSP, not straight",
    "NP": "NP, non-progressive",
    None: "Too brief to grade",
}
"""Text of each grade in a legend."""
