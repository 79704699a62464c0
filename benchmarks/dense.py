"""Time the segmenters and the detector on the CPU, beside the authors' formulation and their CNN twins."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import capsnets
from benchmarks import authors
from benchmarks.baseline import to_baseline
from benchmarks.harness import Workload, compare
from capsnets.deploy.fusion import fuse_model
from capsnets.tasks.detection.loss import detection_loss
from capsnets.tasks.segmentation.loss import pixel_losses

# The model, the image's side and the batch. DeepLab's step leaves out the backbone, which has no capsules.
CASES = {
    "unet": ("pt_unet", 256, 2),
    "deeplab": ("pt_deeplabv3plus", 256, 4),
    "yolo": ("pt_yolo", 320, 8),
    "yolo-inference": ("pt_yolo", 640, 1),
}


def build(case: str, contender: str, checkout: Path | None) -> Workload:
    torch.manual_seed(0)
    name, side, batch = CASES[case]
    is_plain = contender in ("baseline", "authors")
    network = capsnets.create_model(name.removeprefix("pt_") if contender == "CNN twin" else name, image_size=side)
    shapes = [(3, side, side)]
    if case == "deeplab":
        network = authors.DeepLabHead(checkout) if contender == "authors" else network.head
        shapes = [(2048, side // 16, side // 16), (256, side // 4, side // 4)]
    network = to_baseline(network) if contender == "baseline" else network
    layout = torch.channels_last if case == "deeplab" and not is_plain else torch.contiguous_format  # as its backbone's
    inputs = [torch.randn(batch, *shape).to(memory_format=layout).requires_grad_(case == "deeplab") for shape in shapes]
    if case.endswith("inference"):
        network = network.eval() if is_plain else fuse_model(network.eval())
        return Workload(network, torch.inference_mode(partial(network, *inputs)), lambda _: None)

    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9, weight_decay=5e-4)
    corners = side * torch.rand(batch, 8, 2, 2).sort(2).values.flatten(2)
    boxes = torch.cat([corners, torch.randint(20, (batch, 8, 1))], dim=2)
    masks = torch.randint(2, (batch, *shapes[-1][1:]), dtype=torch.uint8)

    def forward() -> Tensor:
        outputs = network(*inputs)
        if case == "yolo":
            return detection_loss(outputs, boxes, network.anchors, (side, side))
        return pixel_losses(outputs.flatten(1, -3), masks).mean()

    def finish(loss: Tensor) -> None:
        loss.backward()
        optimizer.step()
        for tensor in (*network.parameters(), *inputs):
            tensor.grad = None

    return Workload(network, forward, finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--authors", type=Path, help="a checkout of Christinepan881/PT-CapsNet, for its DeepLab")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print("| Case | Code | Seconds | Times ours | Kept for backward, MB | Peak, MB |\n|---|---|--:|--:|--:|--:|")
    for case in arguments.cases:
        names = ["capsnets", "baseline", *["authors"] * bool(arguments.authors and case == "deeplab"), "CNN twin"]
        results = compare(
            {name: partial(build, case, name, arguments.authors) for name in names}, arguments.rounds, False
        )
        for name, result in results.items():
            print(
                f"| {case} | {name} | {result.seconds:.3f} | {result.seconds / results['capsnets'].seconds:.2f} "
                f"| {result.saved_mb:,.0f} | {result.peak_mb:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
