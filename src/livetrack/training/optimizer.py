"""The optimizer of the whole-cell network."""

from livetrack.plugin.training import torch
from livetrack.training.model import CellModel

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.03
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class Optimizer:
    """Muon (Jordan et al. 2024) for the hidden convolutions, and Adam for the other weights.

    `torch.optim.Muon` accepts only matrices, not convolution kernels.
    """

    def __init__(self, model: CellModel) -> None:
        self._kernels: list[torch.Tensor] = []
        others: list[torch.Tensor] = []
        for weight in model.parameters():
            is_hidden = weight.ndim == 4 and weight.shape[1] > 1
            (self._kernels if is_hidden and weight is not model.output.weight else others).append(
                weight
            )
        self._momenta = [torch.zeros_like(kernel) for kernel in self._kernels]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.99))

    def update_weights(self, learning_rate: float) -> None:
        """Take one step with the gradients that the weights hold."""
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
        with torch.no_grad():
            gradients = [kernel.grad for kernel in self._kernels]
            torch._foreach_lerp_(self._momenta, gradients, 1 - _MOMENTUM)
            directions = torch._foreach_lerp(gradients, self._momenta, _MOMENTUM)
            # Zero padding leaves the singular vectors unchanged, and permits one batched product.
            sizes = [(len(kernel), kernel[0].numel()) for kernel in self._kernels]
            matrices = gradients[0].new_zeros(len(sizes), *map(max, zip(*sizes, strict=True)))
            for matrix, direction, (rows, columns) in zip(matrices, directions, sizes, strict=True):
                matrix[:rows, :columns] = direction.flatten(1)
            updates = learning_rate * _orthogonalize_matrices(matrices)
            torch._foreach_mul_(self._kernels, 1 - learning_rate * _WEIGHT_DECAY)
            for kernel, update, (rows, columns) in zip(self._kernels, updates, sizes, strict=True):
                # This factor gives the update the same root mean square as Adam's.
                factor = 0.2 * max(rows, columns) ** 0.5
                kernel.sub_(update[:rows, :columns].reshape(kernel.shape), alpha=factor)


def _orthogonalize_matrices(matrices: torch.Tensor) -> torch.Tensor:
    """Move the singular values of (n, rows, columns) matrices towards 1, by Newton–Schulz."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
