"""Beam search for the path of one flagellum. Points are x + iy, in µm from the image's origin.

Paths start around the head and advance in equal steps. Each step samples one intensity profile
across the predicted direction, and branches to every line in it. A path also continues without a
line, at a cost, which bridges crossings and defocused parts. The node with the highest cumulative
score is the tip.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import Float32Array
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.flagellum.parameters import RIDGE, SEARCH
from livetrack.flagellum.records import POINT_SPACING_UM
from livetrack.flagellum.ridge import (
    MAX_OFFSET,
    PROFILE_CENTRE,
    PROFILE_LENGTH,
    compute_response,
    sample_profile,
)

NODE_RECORD = np.dtype(
    [
        ("position_um", "c16"),
        ("direction", "c16"),  # Unit vector of the step that reached the node.
        ("turn_rad", "f8"),
        ("score", "f8"),  # Cumulative along the path.
        ("max_score", "f8"),  # Maximum of `score` along the path.
        ("start_score", "f8"),  # The part of `score` that is due to the starting direction.
        ("log_contrast", "f8"),  # Relative to the threshold; 0 without a line.
        ("mean_log_contrast", "f8"),
        ("background", "f8"),  # Running mean of the intensity beside the path.
        ("polarity", "i8"),  # 1 for a bright line, -1 for a dark one, 0 before the first.
        ("parent", "i8"),  # Index in the previous step.
    ],
    align=True,
)
CELL_RECORD = np.dtype(
    [
        ("head_um", "c16"),
        ("head_length_um", "f8"),
        ("step_um", "f8"),  # Arc length between nodes.
        ("start_prior", "c16"),  # Its dot product with a starting direction is that one's score.
        ("shape_sigma_rad", "f8"),  # Expected change of the tangent angle since the last trace.
        ("threshold", "f8"),  # Contrast at which a node scores 0, in grey levels.
    ],
    align=True,
)
"""What is known about a cell before its flagellum is traced."""

type NodeArray = NDArray[Any]
"""`NODE_RECORD`s by step and by index in the beam."""


@kernel
def search_paths(
    image: Float32Array,
    px_per_um: float,
    cell: Any,
    previous_tangents: NDArray[np.complex64],
    nodes: NodeArray,
    node_counts: NDArray[np.int64],
) -> tuple[int, int]:
    """Fill `nodes` with the paths from one head, and return the step and index of the best node.

    Args:
        image: From `prepare_image`.
        px_per_um: Scale of `image`.
        cell: A `CELL_RECORD`.
        previous_tangents: Unit tangents of the cell's previous trace at `POINT_SPACING_UM`, or 0.
        nodes: (steps, start_count + 1) output. The last column is scratch space.
        node_counts: (steps,) output: the number of nodes in each step.
    """
    node_counts[:] = 0
    _create_start_nodes(cell, nodes, node_counts)
    profile = np.empty(PROFILE_LENGTH, np.float32)
    best_score, best_step, best_index = -np.inf, 0, 0
    for step in range(1, len(nodes)):
        point_index = min(
            int((step - 0.5) * cell.step_um / POINT_SPACING_UM), len(previous_tangents) - 1
        )
        min_score = -np.inf
        for index in range(node_counts[step - 1]):
            min_score = max(min_score, nodes[step - 1, index].score - SEARCH.beam_margin)
        for index in range(node_counts[step - 1]):
            if nodes[step - 1, index].score >= min_score:
                tangent = complex(previous_tangents[point_index])
                _extend_path(
                    image, px_per_um, cell, tangent, nodes, node_counts, step, index, profile
                )
        if not node_counts[step]:
            break
        for index in range(node_counts[step]):
            if nodes[step, index].score > best_score:
                best_score, best_step, best_index = nodes[step, index].score, step, index
    return best_step, best_index


@inline_kernel
def compute_dot_product(first: complex, second: complex) -> float:
    """Return the dot product of two vectors."""
    return first.real * second.real + first.imag * second.imag


@inline_kernel
def compute_length(vector: complex) -> float:
    """Return `abs(vector)`, without its slow protection against overflow."""
    return math.sqrt(compute_dot_product(vector, vector))


@inline_kernel
def _create_start_nodes(cell: Any, nodes: NodeArray, node_counts: NDArray[np.int64]) -> None:
    prior_weight = compute_length(cell.start_prior)
    is_decisive = prior_weight > SEARCH.decisive_direction_weight
    for index in range(SEARCH.start_count):
        angle = 2 * np.pi * index / SEARCH.start_count
        node = nodes[0, node_counts[0]]
        node.direction = complex(math.cos(angle), math.sin(angle))
        node.position_um = cell.head_um + node.direction * (cell.head_length_um / 2)
        node.start_score = compute_dot_product(node.direction, cell.start_prior)
        node.score = node.max_score = node.start_score
        node.turn_rad = node.log_contrast = node.mean_log_contrast = node.background = 0.0
        node.polarity = node.parent = 0
        if not is_decisive or node.start_score > SEARCH.min_start_cosine * prior_weight:
            node_counts[0] += 1


@inline_kernel
def _extend_path(
    image: Float32Array,
    px_per_um: float,
    cell: Any,
    previous_tangent: complex,
    nodes: NodeArray,
    node_counts: NDArray[np.int64],
    step: int,
    parent_index: int,
    profile: Float32Array,
) -> None:
    """Add the children of one node to `step`: one for each line ahead, and one without a line."""
    parent = nodes[step - 1, parent_index]
    predicted_turn_rad = SEARCH.turn_persistence * parent.turn_rad
    direction = parent.direction * complex(
        math.cos(predicted_turn_rad), math.sin(predicted_turn_rad)
    )
    centre_px = (parent.position_um + direction * cell.step_um) * px_per_um
    height, width = image.shape
    if not (0 <= centre_px.real <= width - 1 and 0 <= centre_px.imag <= height - 1):
        return
    sample_profile(
        image, centre_px, direction * (cell.step_um / SEARCH.step_samples * px_per_um), profile
    )

    child = nodes[step, -1]
    child.parent = parent_index
    child.start_score = parent.start_score
    is_obstructed = _update_background(cell, parent, child, profile)
    has_central_line = False
    for index in range(PROFILE_CENTRE - MAX_OFFSET, PROFILE_CENTRE + MAX_OFFSET + 1):
        response, asymmetry = compute_response(profile, index)
        contrast = abs(response) - RIDGE.edge_weight * asymmetry
        if contrast < cell.threshold * math.exp(-SEARCH.miss_cost / 2):
            continue
        left_drop = response - compute_response(profile, index - 1)[0]
        right_drop = response - compute_response(profile, index + 1)[0]
        if left_drop * response <= 0 or right_drop * response < 0:
            continue
        offset = index - PROFILE_CENTRE + 0.5 * (left_drop - right_drop) / (left_drop + right_drop)
        slope = offset / SEARCH.step_samples
        displacement = direction * complex(1, slope)
        child.position_um = parent.position_um + displacement * cell.step_um
        child.direction = displacement * (1 / compute_length(displacement))
        child.turn_rad = predicted_turn_rad + math.atan(slope)
        child.log_contrast = math.log(contrast / cell.threshold)
        child.polarity = 1 if response > 0 else -1
        score = _score_line(parent, child, step * cell.step_um)
        if is_obstructed:
            score = min(score, 0.0)
            child.log_contrast, child.mean_log_contrast = 0.0, parent.mean_log_contrast
        if step == 1:
            # The starting nodes are arbitrary, so the first step has no turn.
            radial = child.position_um - cell.head_um
            child.direction = radial * (1 / compute_length(radial))
            child.turn_rad = 0.0
        else:
            score -= 0.5 * (slope / SEARCH.turn_sigma_rad) ** 2
        if not is_obstructed:
            score += _score_previous_shape(child.direction, previous_tangent, cell.shape_sigma_rad)
        has_central_line |= score > 0 and abs(offset) < 1
        child.score = parent.score + score
        _insert_child(cell, parent, nodes, node_counts, step)

    if not has_central_line:
        child.position_um = parent.position_um + direction * cell.step_um
        child.direction = direction
        child.turn_rad = predicted_turn_rad
        child.log_contrast = 0.0
        child.mean_log_contrast = parent.mean_log_contrast
        child.polarity = parent.polarity
        child.score = parent.score - SEARCH.miss_cost
        _insert_child(cell, parent, nodes, node_counts, step)


@inline_kernel
def _update_background(cell: Any, parent: Any, child: Any, profile: Float32Array) -> bool:
    """Set a node's running background, and return True if the profile lies on another object."""
    background = 0.25 * (profile[0] + profile[1] + profile[-2] + profile[-1])
    if compute_length(parent.position_um - cell.head_um) < SEARCH.halo_radius * cell.head_length_um:
        child.background = background
        return False
    change = background - parent.background
    path_contrast = cell.threshold * math.exp(max(parent.mean_log_contrast, 1.0))
    is_obstructed = abs(change) > SEARCH.max_background_change * path_contrast
    child.background = parent.background + (
        0.0 if is_obstructed else SEARCH.background_rate * change
    )
    return bool(is_obstructed)


@inline_kernel
def _score_line(parent: Any, child: Any, arc_um: float) -> float:
    """Return the score of a node's contrast and polarity, and set its running mean contrast."""
    score: float = child.log_contrast
    if arc_um <= SEARCH.head_zone_um or parent.mean_log_contrast == 0:
        child.mean_log_contrast = child.log_contrast
        score = min(score, SEARCH.max_head_score)
    else:
        deviation = child.log_contrast - parent.mean_log_contrast
        limited = min(max(deviation, -2 * SEARCH.contrast_tolerance), SEARCH.contrast_tolerance)
        child.mean_log_contrast = parent.mean_log_contrast + SEARCH.contrast_rate * limited
        score -= max(deviation, 0.0) + SEARCH.contrast_cost * abs(deviation - limited)
    if child.polarity == -parent.polarity:
        score -= SEARCH.polarity_cost
    return score


@inline_kernel
def _score_previous_shape(direction: complex, previous_tangent: complex, sigma_rad: float) -> float:
    """Return the score of agreement with the previous trace, which is low for a fast beat."""
    if previous_tangent == 0:
        return 0.0
    squared_angle = 2 * (1 - compute_dot_product(direction, previous_tangent))
    agreement = max(1 - squared_angle / (4 * sigma_rad**2), 0.0)
    return SEARCH.previous_shape_score * agreement * SEARCH.min_shape_sigma_rad / sigma_rad


@inline_kernel
def _insert_child(
    cell: Any, parent: Any, nodes: NodeArray, node_counts: NDArray[np.int64], step: int
) -> None:
    """Copy the node in the scratch column into the beam, if it is among the best distinct ones."""
    child = nodes[step, -1]
    child.max_score = max(parent.max_score, child.score)
    if child.max_score - child.score > SEARCH.max_score_drop:
        return
    radial = child.position_um - cell.head_um
    distance_um = compute_length(radial)
    if (
        distance_um < SEARCH.head_clearance * cell.head_length_um
        and compute_dot_product(radial, child.direction) < SEARCH.min_outward_cosine * distance_um
    ):
        return
    count = node_counts[step]
    replaced_index = 0
    for index in range(count):
        node = nodes[step, index]
        separation = node.position_um - child.position_um
        turn = node.direction - child.direction
        if (
            compute_dot_product(separation, separation)
            < (SEARCH.merge_distance * cell.step_um) ** 2
            and compute_dot_product(turn, turn) < (1.5 * SEARCH.turn_sigma_rad) ** 2
        ):
            replaced_index = index
            break
        if node.score < nodes[step, replaced_index].score:
            replaced_index = index
    else:
        is_near_head = step * cell.step_um <= SEARCH.head_zone_um
        if count < (SEARCH.start_count if is_near_head else SEARCH.beam_width):
            nodes[step, count] = child
            node_counts[step] += 1
            return
    if child.score > nodes[step, replaced_index].score:
        nodes[step, replaced_index] = child
