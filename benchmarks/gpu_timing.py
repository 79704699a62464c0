"""The GPU's benchmark tables. Each function yields rows; all contenders of a row run in this process, in turn."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import capsnets
from benchmarks import routing, routing_baseline
from benchmarks.baseline import PlainNorm, PlainPT, to_baseline
from capsnets import ops
from capsnets.ops.batch_norm import gpu as norm_gpu
from capsnets.ops.mix import gpu as mix_gpu
from capsnets.ops.pt import pixels_gpu
from capsnets.ops.votes import gpu as votes_gpu
from capsnets.training.engine.graphs import WARM_UP_STEPS, GraphedStep
from capsnets.utils.memory import record_saved_bytes

Row = dict[str, Any]
MODELS = {"pt_resnet110": 128, "pt_capsnet": 128, "pt_wrn28": 128, "pt_densenet100": 64}
# bfloat16, kernels, a CUDA graph, torch.compile
CONTENDERS = {
    "capsnets": (True, True, True, False),
    "capsnets, plain": (True, False, False, False),
    "as released": (False, False, False, False),
    "CNN twin": (True, False, True, False),
    "as released, at its best": (True, False, True, True),
}
MEASURED_SECONDS = 0.2


def milliseconds(work: Callable[[], object], device: str) -> float:
    """The median of three stretches, after enough calls to compile and to record."""

    def stretch(calls: int) -> float:
        torch.get_device_module(device).synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            work()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - started) / calls

    stretch(WARM_UP_STEPS + 1)
    calls = max(1, round(MEASURED_SECONDS / 3 / stretch(1)))
    return 1000 * statistics.median(stretch(calls) for _ in range(3))


def time_step(name: str, contender: str, batch: int, device: str, **options: Any) -> float:
    """Forward, backward and SGD on 3x32x32 images, in milliseconds."""
    bfloat16, kernels, graph, compiles = CONTENDERS[contender]
    model = capsnets.create_model(name.removeprefix("pt_") if contender == "CNN twin" else name, **options)
    model = (to_baseline(model) if contender.startswith("as released") else model).to(device)
    if contender == "CNN twin":
        model.to(memory_format=torch.channels_last)
    for layer in model.modules() if compiles else ():  # a whole network of 110 layers would take many minutes
        if isinstance(layer, PlainPT | PlainNorm):
            layer.compile(dynamic=False)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=1e-4, nesterov=True, fused=graph or None)

    def step(images: Tensor, labels: Tensor) -> Tensor:
        with (
            ops.use_kernels(kernels, gpu=kernels),
            torch.autocast(device, torch.bfloat16, bfloat16, cache_enabled=False),
        ):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    images, labels = torch.randn(batch, 3, 32, 32, device=device), torch.randint(10, (batch,), device=device)
    with torch._dynamo.config.patch(recompile_limit=1024, accumulated_recompile_limit=4096):
        return milliseconds(partial(GraphedStep(step) if graph else step, images, labels), device)


def time_routing(case: routing.Case, device: str) -> Row:
    """Forward plus backward in float32, beside the formulation that stores its votes."""
    layer, inputs = (
        case.build().to(device),
        [tensor.to(device).requires_grad_() for tensor in routing.draw_inputs(case)],
    )
    row: Row = {"layer": str(case).replace(" |", ", batch")}
    ours = layer if len(inputs) == 1 else lambda *pair: layer(pair)
    for name, forward in (
        ("capsnets", ours),
        ("plain", ours),
        ("peers' formulation", partial(routing_baseline.run, layer)),
    ):

        def work(forward: Callable[..., Any] = forward) -> None:
            result = forward(*inputs)
            loss = sum(part.square().sum() for part in ([result] if isinstance(result, Tensor) else result))
            torch.autograd.grad(loss, [*inputs, *layer.parameters()])

        with ops.use_kernels(name == "capsnets", gpu=name == "capsnets"):
            row[f"{name}, ms"] = milliseconds(work, device)
            with record_saved_bytes(layer) as saved:
                work()
        row[f"{name}, MB kept"] = sum(saved) / 1e6
    return row


def time_kernels(device: str, batch: int = 8192, side: int = 4096) -> Iterator[Row]:
    """Each kernel beside its floor: its bytes at this chip's copying speed, or its products at its float32 speed.

    The operands are larger than any cache, and each call takes longer than its launch.
    """
    random = partial(torch.randn, device=device)
    block, square = random(16 * side * side), random(side, side)
    bytes_per_ms = 2 * block.nbytes / milliseconds(partial(torch.empty_like(block).copy_, block), device)
    macs_per_ms = side**3 / milliseconds(partial(torch.mm, square, square), device)

    stored, prediction = random(batch, 16, 16, 4, 16).bfloat16(), random(16, 4, 4)
    maps, size, norm = ops.layout.from_storage_order(stored), stored.nbytes, (*random(4, 16).exp(), 1e-5)
    norm_operands = (maps, *norm[:4], True, norm[4], "relu")
    children, weight, parents = random(batch, 128, 16), random(128, 4, 4, 32), random(batch, 16, 32)
    route = (children, weight, None, None, None, parents, None, "sums", False)
    sums, votes = (torch.zeros_like(children), torch.zeros_like(weight)), children.numel() * 32
    mix = random(batch, 16, 16, 32), random(16, 10), random(512, 16)
    kernels = {
        "moments": (partial(norm_gpu.moments, maps), size, 0),
        "normalize": (partial(norm_gpu.normalize, maps.clone(), *norm_operands), 3 * size, 0),
        "normalize, backward": (partial(norm_gpu.normalize_backward, maps.clone(), None, *norm_operands), 5 * size, 0),
        "predict": (partial(pixels_gpu.predict, stored, prediction, norm), 2 * size, 4 * stored.numel()),
        "predict, backward": (
            partial(pixels_gpu.predict_backward, stored.clone(), stored, prediction, norm),
            3 * size,
            8 * stored.numel(),
        ),
        "route": (partial(votes_gpu.vote_pass, *route), children.nbytes, 6 * votes),
        "route, backward": (
            partial(votes_gpu.vote_pass_backward, parents, *sums, *route),
            3 * children.nbytes,
            17 * votes,
        ),
        "mix": (partial(mix_gpu.mix, *mix), mix[0].nbytes, 20 * mix[0].numel()),
        "mix, backward": (
            partial(mix_gpu.mix_backward, random(batch, 10, 16), *mix),
            2 * mix[0].nbytes,
            50 * mix[0].numel(),
        ),
    }
    for name, (work, moved, macs) in kernels.items():
        measured = milliseconds(work, device)
        floor = max(moved / bytes_per_ms, macs / macs_per_ms)
        yield {"kernel": name, "ms": measured, "floor, ms": floor, "times the floor": measured / floor}
