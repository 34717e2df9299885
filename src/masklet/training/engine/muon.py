"""The Muon optimiser (Jordan et al., 2024) for convolutions, which PyTorch's own does not accept."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9


class MuonAdamW(torch.optim.AdamW):
    """AdamW, except that a group marked `muon` moves along its orthogonalised momentum.

    That treats all directions of a weight matrix alike, where AdamW spends its first hundreds of steps on the
    few largest. It costs too much on a CPU for wide layers.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if not group.get("muon"):
                continue
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:  # AdamW restores no state that lacks a step
                    self.state[weight] = {"step": torch.tensor(0.0), "momentum": torch.zeros_like(weight)}
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                nesterov = weight.grad.lerp(momentum, _MOMENTUM)
                weight.sub_(_orthogonalised(nesterov.flatten(1)).view_as(weight), alpha=group["lr"])
                weight.grad = None  # so that AdamW skips it
        return super().step(closure)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with all of its singular values brought near 1, by five Newton–Schulz steps."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return x
