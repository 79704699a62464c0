"""Every GPU path against the float64 definition."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

import capsnets
from capsnets import nn, ops
from capsnets.settings import OptimizerSettings
from capsnets.training.engine.graphs import GraphedStep
from capsnets.training.optim.optimizers import Optimizers

TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 0.1}
"""Of the RMS error over the RMS. In bfloat16 some ReLUs tip, and each takes a whole gradient with it."""


class Block(torch.nn.Module):
    """Each way in which a norm meets a PT layer."""

    def __init__(self, capsules: int, dim: int, out_dim: int, stride: int) -> None:
        super().__init__()
        self.first = nn.PTConv2d(capsules, dim, capsules + 1, out_dim, 3, stride, 1)
        self.second = nn.PreActivated(
            nn.CapsuleBatchNorm(capsules + 1, activation="relu"),
            nn.PTConv2d(capsules + 1, out_dim, capsules + 1, out_dim),
        )
        self.norms = torch.nn.ModuleList(
            nn.CapsuleBatchNorm(capsules + 1, activation=kind) for kind in ("relu", "relu", None)
        )

    def forward(self, capsules: Tensor) -> Tensor:
        capsules = self.first(capsules)
        return self.norms[2](self.norms[1](self.norms[0](self.second(capsules), capsules)), capsules)


class Paired(torch.nn.Module):
    """Lets a layer of activated capsules take and return one tensor."""

    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, capsules: Tensor) -> Tensor:
        poses, activations = self.layer((capsules, capsules[:, :, 0].sigmoid()))
        return torch.cat([poses, activations.unsqueeze(2)], dim=2)


class Case(NamedTuple):
    build: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]
    """Of one sample."""
    pt_way: str | None = None


CASES = {
    **{f"PT, {way}": Case(lambda: Block(5, 3, 4, 2), (5, 3, 7, 6), way) for way in ("fused", "grouped", "dense")},
    "PT, wide, in evaluation": Case(lambda: Block(66, 2, 3, 1).eval(), (66, 2, 3, 3)),
    "PT, large poses": Case(lambda: Block(2, 4, 17, 1), (2, 4, 3, 3)),
    "scalar convolution": Case(lambda: nn.ScalarConv2d(3, 5, 3, padding=1), (3, 1, 5, 4)),
    "dynamic": Case(lambda: nn.DynamicLinear(7, 3, 10, 6, leaky=True), (7, 3)),
    "inverted": Case(lambda: nn.InvertedConv2d(2, 9, 12, 9, 2), (2, 9, 2, 3)),
    "EM": Case(lambda: Paired(nn.EMConv2d(3, 4, 3, 4, 2, iterations=2, min_variance=0.5)), (3, 4, 2, 3)),
    "self-routing": Case(lambda: Paired(nn.SelfRoutingLinear(7, 3, 5, 6)), (7, 3)),
    "self-routing in one pass": Case(lambda: Paired(nn.SelfRoutingLinear(7, 2, 5, 2)), (7, 2)),
    "MixCaps, set": Case(lambda: nn.MixLinear(150, 5, 10, 20), (150, 5)),
    "MixCaps, map": Case(lambda: nn.MixLinear(72, 16, 17, 4), (6, 16, 3, 4)),
}


def relative_errors(
    case: Case, batch: int, device: str, dtype: torch.dtype, kernels: bool
) -> Iterator[tuple[str, float]]:
    """Of the output, every gradient and every buffer. Half precision is through autocast, as in training."""
    torch.manual_seed(0)
    layer, inputs = case.build(), torch.randn(batch, *case.shape).div(2).to(dtype)
    with torch.no_grad():
        # The initial ones and zeros hide mistakes, and so do weights that are the same for every parent.
        for vector in (*layer.parameters(), *layer.buffers()):
            vector.add_(0.3 * torch.rand_like(vector) if vector.ndim == 1 else 0)
        for router in (part for part in layer.modules() if isinstance(part, nn.RoutedLinear)):
            nn.RoutedLinear.reset_parameters(router)
    exact = _run(copy.deepcopy(layer).double(), inputs.double())
    with ExitStack() as stack:
        stack.enter_context(ops.use_kernels(kernels, gpu=kernels))
        if kernels and case.pt_way:
            stack.enter_context(mock.patch("capsnets.ops.pt.gpu.WAYS", [case.pt_way]))
            stack.enter_context(mock.patch.dict("capsnets.ops.gpu.launching._fastest", clear=True))
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        actual = _run(layer.to(device), inputs.to(device))
    for name, expected in exact.items():
        error = (actual[name].cpu().double() - expected).square().mean().sqrt()
        yield name, float(error / (expected.square().mean().sqrt() + 0.1))


def _run(layer: torch.nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    leaves = {"input": inputs.requires_grad_(), **dict(layer.named_parameters())}
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.dtype == torch.bfloat16):
        outputs = layer(inputs)
    upstream = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1)).to(outputs)
    grads = torch.autograd.grad(outputs, list(leaves.values()), upstream)
    return {
        "output": outputs.detach(),
        **dict(zip(leaves, grads, strict=True)),
        **{name: buffer.double() for name, buffer in layer.named_buffers()},
    }


GRAPH_TOLERANCE = 0.02
# Between them they have SGD, Adam and Muon, and the kernels of PT layers, norms, MixCaps and votes.
GRAPHED = {
    "pt_small": {"channels": [4], "widths": [[4, 4]], "class_dim": 4, "activation": "swish"},
    "mixcaps_simple": {"width": 8, "capsules": 2, "dim": 4},
    "inverted_simple": {"width": 8, "capsules": 2, "dim": 4},
}


def graph_error(name: str, device: str) -> float:
    """How far ten replayed steps, with changing batches and rates, end from eager ones, over how far those moved."""
    settings = OptimizerSettings(optimizer="muon_adam", learning_rate=0.005, warmup=0.3)
    if name.startswith("pt_"):  # as in their recipes
        settings = replace(settings, optimizer="muon", learning_rate=0.2, weight_decay=5e-4)
    results = []
    for records in (False, True):
        torch.manual_seed(0)
        model = capsnets.create_model(name, 3, 1, 6, **GRAPHED[name]).to(device)
        start, optimizers = _flat_weights(model), Optimizers(model, settings, 10, records)

        def step(images: Tensor, labels: Tensor, model: Any = model, optimizers: Optimizers = optimizers) -> Tensor:
            with ops.use_kernels(gpu=True):
                loss = nn.binary_cross_entropy_loss(model(images), labels)
            loss.backward()
            optimizers.step()
            return loss.detach()

        run = GraphedStep(step) if records else step
        for steps_done in range(10):
            optimizers.set_rates(steps_done)
            run(torch.randn(4, 1, 6, 6).to(device), torch.randint(3, (4,)).to(device))
        results.append(_flat_weights(model) - start)
    return float((results[1] - results[0]).norm() / results[0].norm())


def _flat_weights(model: torch.nn.Module) -> Tensor:
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()
