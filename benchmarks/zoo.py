"""Time every model on the CPU through each interface: a training step, `Predictor.scores`, and the ONNX file.

Each is the network that `capsnets train` builds by default. "Plain" is the same network on the PT baseline's layers
and without the kernels.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import onnxruntime
import torch

import capsnets
from benchmarks.baseline import to_baseline
from benchmarks.harness import Workload, compare_here, differentiator
from capsnets.data.images.preprocessing import Preprocessing
from capsnets.deploy import weights
from capsnets.deploy.predictor import Predictor
from capsnets.models import model_info
from capsnets.ops import use_kernels
from capsnets.tasks import get_task
from capsnets.training.setup.recipes import find_recipe

USUAL = {"classification": (32, 16), "segmentation": (128, 2), "detection": (256, 2)}  # the side and the batch
MAX_SECONDS = 0.5  # a case is left out if the usual step suggests that ours would take longer


def build(name: str, side: int, classes: int = 2) -> Predictor:
    info = model_info(name)
    task = get_task(info.task)
    options = info.resolve_options(find_recipe(task, name, "default").get("options", {}))
    model = capsnets.create_model(name, classes, 3, side, **options)
    preprocessing = Preprocessing((side, side), (0.5,) * 3, (0.25,) * 3)
    return Predictor(model, task, options, tuple(map(str, range(classes))), preprocessing)


def time_step(predictor: Predictor, batch: int) -> list[float]:
    """Forward plus backward: ours, and the plain network's."""
    images, workloads = torch.randn(batch, 3, *predictor.preprocessing.size), []
    for model, kernels in ((predictor.model, True), (to_baseline(predictor.model), False)):
        finish = differentiator([weight for weight in model.parameters() if weight.requires_grad], allow_unused=True)
        workloads.append(Workload(model, partial(use_kernels(kernels)(model), images), finish))
    return compare_here(workloads, 1)


def time_scores(predictor: Predictor, batch: int, file: Path | None = None) -> list[float]:
    """Ours, the plain network's in inference mode, and the `file`'s in ONNX Runtime."""
    images = torch.randint(256, (batch, 3, *predictor.preprocessing.size), dtype=torch.uint8)
    plain = use_kernels(False)(torch.inference_mode(to_baseline(predictor.model).eval()))
    runs = [partial(predictor.scores, images), lambda: plain(predictor.preprocessing.normalize(images))]
    seconds = compare_here([Workload(predictor.model, run, lambda _: None) for run in runs], 1)
    if file is None:
        return seconds
    options = onnxruntime.SessionOptions()  # last, since its idle threads spin
    options.intra_op_num_threads = torch.get_num_threads()
    run = partial(onnxruntime.InferenceSession(file, options).run, None, {"images": images.float().numpy()})
    run()  # it lays out its memory anew after the first run
    return seconds + compare_here([Workload(predictor.model, run, lambda _: None)], 1)


def exported(predictor: Predictor, folder: Path) -> Path:
    file = folder / f"{predictor.model.problem.model_name}.onnx"
    if not file.exists():
        weights.save(predictor, source := file.with_suffix(".safetensors"))
        capsnets.export(source, file)
    return file


def measure(name: str, folder: Path) -> list[list[float]]:
    """The seconds in each column, or none."""
    task = model_info(name).task
    side, batch = USUAL[task]
    usual = build(name, side)
    file = exported(usual, folder)
    step = time_step(usual, batch)
    affordable_pixels = MAX_SECONDS / step[0] * batch * side**2  # in training; inference takes a third as long
    return [
        step,
        time_step(build(name, 224), 2) if affordable_pixels > 2 * 224**2 else [],
        time_step(build(name, side, 1000), 2) if task == "classification" else [],
        time_scores(usual, 1, file),
        time_scores(usual, batch, file),
        time_scores(usual, 256) if 3 * affordable_pixels > 256 * side**2 else [],
        time_scores(build(name, 512), 1) if 3 * affordable_pixels > 512**2 else [],
    ]


def cell(seconds: list[float]) -> str:
    if not seconds:
        return ""
    ours, *others = seconds
    return f"{1000 * ours:,.{int(ours < 0.01)}f} ({'; '.join(f'{other / ours:.1f}' for other in others)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=capsnets.list_models())
    parser.add_argument("--files", type=Path, help="a folder in which to keep the ONNX files, which are slow to make")
    arguments = parser.parse_args()

    print("| Model | Step | 224 px | 1,000 classes | Scores: batch 1 | Usual | 256 | 512 px |\n|---" + "|--:" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            cells = map(cell, measure(name, arguments.files or Path(scratch)))
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
