"""Exporting a trained model for runtimes that know nothing of capsnets."""

import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from capsnets.deploy import weights
from capsnets.deploy.fusion import fuse_model
from capsnets.deploy.pixel_model import PixelModel
from capsnets.models import ModelSource
from capsnets.tasks import Task
from capsnets.utils.files import write_atomically

TOLERANCE = 1e-3
ONNX_OPSET = 18
_ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_CHECKED_BATCHES = (1, 5)

Exported = tuple[bytes, Callable[[Tensor], Any]]
"""A file's content, and a function that runs what was read back from it."""


class _WithTaskOutputs(nn.Module):
    """What is exported: from pixels to the outputs that the task names."""

    def __init__(self, network: PixelModel, task: Task) -> None:
        super().__init__()
        self.network = network
        self.task = task

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.task.export_outputs(self.network(images))
        return outputs if len(outputs) > 1 else outputs[0]


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overwrite: bool = False,
    *,
    model: ModelSource | None = None,
) -> float:
    """Write a run's model as ONNX (`.onnx`) or for `torch.export.load` (`.pt2`), once it is seen to agree with eager.

    The model maps float32 `images` `[batch, channels, H, W]`, at the training size, to `logits`
    `[batch, classes]` or `[batch, classes, H, W]`, or to a detector's `boxes` `[batch, candidates, 4]` and `scores`
    `[batch, candidates, classes]`. Its metadata `capsnets` is the weights file's, with the class names.
    The images' values run from 0 to 255, unless the model has a window, which takes them as they were measured.
    A model that was trained on patches takes tiles of that size, which are cut from an image and not resized.

    Args:
        run: a run folder or a weights file.
        out: the file to write.
        overwrite: replace that file if it exists.
        model: your own network, as `load` takes it.

    Returns:
        The largest difference from the eager model in any output, over that output's largest value or 1.
    """
    path = Path(out).expanduser()
    write = {".onnx": _to_onnx, ".pt2": _to_torch}.get(path.suffix.lower())
    if write is None:
        raise ValueError(f"{path} must end in .onnx, or in .pt2 for torch.export.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists already. Give another name, or ask to overwrite it.")
    if write is _to_onnx and not all(map(find_spec, _ONNX_PACKAGES)):
        raise ValueError(f"ONNX export needs more packages: pip install {' '.join(_ONNX_PACKAGES)}")
    predictor = weights.load(run, "cpu", model=model)
    pixel_model = predictor.to_module()
    shape = (predictor.preprocessing.channels, *predictor.preprocessing.size)
    generator = torch.Generator().manual_seed(0)
    example, *trials = (
        torch.randint(256, (batch, *shape), generator=generator).float() for batch in (2, *_CHECKED_BATCHES)
    )
    if pixel_model.window is not None:
        low, high = pixel_model.window.unbind()
        trials = [low + (high - low) * levels / 255 for levels in trials]
    eager = traced = _WithTaskOutputs(pixel_model, predictor.task).eval()
    if write is _to_onnx:  # fused weights become constants, which a loaded `.pt2` could not move to another device
        fused: Any = fuse_model(predictor.model)
        traced = _WithTaskOutputs(PixelModel(fused, predictor.preprocessing), predictor.task).eval()
    with torch.no_grad(), _quietly():
        program = torch.export.export(traced, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
        content, run_exported = write(program, json.dumps(weights.describe(predictor)), predictor.task.output_names)
        outputs = zip(_outputs(run_exported, trials), _outputs(eager, trials), strict=True)
    gaps = [(actual - expected).abs().max() / expected.abs().max().clamp(min=1) for actual, expected in outputs]
    difference = float(torch.stack(gaps).max())
    if not difference <= TOLERANCE:
        raise FloatingPointError(
            f"The exported model differs from the eager one by {difference:.1e}, so it was not written."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return difference


def _outputs(model: Callable[[Tensor], Any], batches: list[Tensor]) -> list[Tensor]:
    results = (result if isinstance(result, tuple) else (result,) for result in map(model, batches))
    return list(map(torch.cat, zip(*results, strict=True)))


def _to_onnx(program: torch.export.ExportedProgram, description: str, names: tuple[str, ...]) -> Exported:
    import onnxruntime

    exported = torch.onnx.export(
        program,
        input_names=["images"],
        output_names=names,
        dynamic_shapes=({0: "batch"},),
        opset_version=ONNX_OPSET,
        verbose=False,
    )
    assert exported is not None
    exported.model.metadata_props[weights.METADATA_KEY] = description
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    content = exported.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda images: tuple(map(torch.from_numpy, session.run(None, {"images": images.numpy()})))


def _to_torch(program: torch.export.ExportedProgram, description: str, _names: tuple[str, ...]) -> Exported:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, file := io.BytesIO(), extra_files={weights.METADATA_KEY: description})
    return file.getvalue(), torch.export.load(io.BytesIO(file.getvalue())).module()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn of much that does not concern these models, and the result is checked anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
