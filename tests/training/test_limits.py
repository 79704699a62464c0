"""What is too large is refused before the work that it would take."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

import capsnets
from capsnets.data.images.stream import ImageStream
from capsnets.training.setup import memory
from tests.data.loading import open_source
from tests.files import write_text, write_yolo

NINE_TO_THE_TENTH = f"[&a0 [x,x,x,x,x,x,x,x,x],{','.join(f'&a{n} [' + f'*a{n - 1},' * 9 + ']' for n in range(1, 10))}]"


@pytest.mark.parametrize(("value", "message"), [(NINE_TO_THE_TENTH, "has more than 200,000"), ("&a [*a]", "is nested")])
def test_yaml_aliases_are_not_written_out(value, message):
    write_yolo(Path("boxes"), 3)
    write_text(Path("boxes/data.yaml"), f"names: [a, b]\ntrain: {value}\n")
    write_text(Path("mine.yaml"), f"milestones: {value}\n")
    with pytest.raises(ValueError, match=rf"data\.yaml {message}"):
        open_source("boxes", task="detection")
    with pytest.raises(ValueError, match=rf"mine\.yaml {message}"):
        capsnets.train(config="mine.yaml")


@pytest.fixture
def largest_draw(monkeypatch):
    sizes, draw = [0], torch.nn.init.uniform_

    def counted(tensor, *bounds, **options):
        sizes.append(0 if tensor.is_meta else tensor.numel())
        return draw(tensor, *bounds, **options)

    monkeypatch.setattr(torch.nn.init, "uniform_", counted)
    return lambda: max(sizes)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_weights_file_cannot_ask_for_more_than_it_holds(run, has_checksum, largest_draw):
    with safetensors.safe_open(run.folder / "model.safetensors", "pt") as file:
        description = json.loads(file.metadata()["capsnets"])
    tensors = safetensors.torch.load_file(run.folder / "model.safetensors")
    description["options"]["channels"] = [4000, 4000]
    description["checksum"] = description["checksum"] if has_checksum else None
    safetensors.torch.save_file(tensors, "edited.safetensors", {"capsnets": json.dumps(description)})
    with pytest.raises(
        ValueError, match=r"edited\.safetensors is damaged.*" + ("checksum" if has_checksum else "at least")
    ):
        capsnets.load("edited.safetensors")
    assert largest_draw() <= 9 * 4000 * (not has_checksum)


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))


@pytest.mark.usefixtures("small_machine")
def test_a_step_that_cannot_fit_is_refused_before_the_images_are_decoded(tiny, monkeypatch):
    monkeypatch.setattr(ImageStream, "scan", None)
    with pytest.raises(ValueError, match=r"on 2 images of 4096x4096 needs at least \d+\.\d GB, but there are 1\.0 GB"):
        capsnets.train(data=tiny["data"], image_size=4096, device="cpu")


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("pt_small", {"channels": [4000, 4000]}, r"at least 144,\d+,\d+ parameters, which take more than the 1\.0 GB"),
        ("resnet110", {"depth": 100_004, "widths": [1, 1, 1]}, "more than 10,000 weight tensors"),
    ],
)
def test_a_model_that_cannot_fit_is_not_built(tiny, model, options, message, largest_draw):
    with pytest.raises(ValueError, match=message):
        capsnets.train(data=tiny["data"], model=model, options=options, device="cpu")
    assert largest_draw() <= 9 * 4000


def test_the_estimate_is_what_a_real_image_takes():
    with torch.device("meta"):
        unreal = capsnets.create_model("pt_small", image_size=64)
    expected = memory.saved_bytes_per_image(capsnets.create_model("pt_small", image_size=64))
    assert memory.saved_bytes_per_image(unreal) == pytest.approx(expected, rel=0.1)
