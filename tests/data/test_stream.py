import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import capsnets
from capsnets.data.images.stream import ImageStream, threaded_map
from tests.data.loading import content, load
from tests.files import stripes, write_class_folders, write_parquet


def test_a_streamed_run_ends_with_the_same_weights(tiny):
    write_class_folders(Path("photos"), *stripes(90))
    held, streamed = (capsnets.train(**tiny | {"data": "photos", "cache_gib": size}) for size in (2, 0))
    assert isinstance(load("photos", cache_gib=0).train.pixels, ImageStream)
    assert (held.folder / "model.safetensors").read_bytes() == (streamed.folder / "model.safetensors").read_bytes()


def test_parquet_too_large_for_memory_goes_through_a_temporary_file(monkeypatch):
    write_parquet(Path("all.parquet"), *stripes(300))
    expected = content(load("all.parquet"))
    monkeypatch.setattr("capsnets.data.images.stores.SPOOL_BYTES", 1000)
    assert content(load("all.parquet", cache_gib=0)) == expected


def test_workers_keep_the_order_and_stay_only_a_little_ahead():
    started = []
    results = threaded_map(lambda item: started.append(item) or item, range(100), workers=3)
    assert [next(results) for _ in range(10)] == list(range(10))
    assert len(started) <= 10 + 3
    assert list(results) == list(range(10, 100))


@pytest.mark.parametrize("count", [400, 4000])
def test_memory_does_not_grow_with_the_images(count):
    """4,000 of these take 49 MB."""
    noise = np.random.default_rng(0).integers(0, 256, count + 64 * 64 * 3 - 1, np.uint8)
    images = np.lib.stride_tricks.sliding_window_view(noise, 64 * 64 * 3).reshape(count, 64, 64, 3)
    gc.collect()
    tracemalloc.start()
    try:
        train = load((images, np.arange(count) % 2), cache_gib=0.001, workers=2).train
        assert sum(map(len, train.images(torch.randperm(len(train)).split(64)))) == 0.8 * count
        assert tracemalloc.get_traced_memory()[1] < 6e6
    finally:
        tracemalloc.stop()
