"""Data association. Each associator computes a probability for every candidate pair."""

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import kernel
from livetrack.track.association import gnn, greedy, jpdaf
from livetrack.track.association.candidates import CandidatePairs

BUILTIN_ASSOCIATORS = ("nn", "gnn", "pdaf", "jpdaf", "enn-jpdaf")
_NN, _GNN, _PDAF, _JPDAF = map(BUILTIN_ASSOCIATORS.index, ("nn", "gnn", "pdaf", "jpdaf"))


@kernel
def compute_pair_probabilities(associator_index: int, pairs: CandidatePairs) -> FloatArray:
    """Return the probability of each pair, by `BUILTIN_ASSOCIATORS[associator_index]`."""
    if associator_index == _NN:
        return greedy.associate_nearest_neighbour(pairs)
    if associator_index == _GNN:
        return gnn.associate_gnn(pairs)
    if associator_index == _PDAF:
        return greedy.associate_pdaf(pairs)
    if associator_index == _JPDAF:
        return jpdaf.associate_jpdaf(pairs)
    return greedy.associate_enn_jpdaf(pairs)
