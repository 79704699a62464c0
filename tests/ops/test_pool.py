import time

import torch

from capsnets.ops.cpu import pool


def test_a_block_is_reused_only_after_its_last_view_dies():
    blocks = pool.Pool()
    lease = blocks.take(1000)
    address, survivor = lease.ctypes.data, torch.from_numpy(lease[10:20].reshape(2, 5).T)[0]
    del lease
    other = blocks.take(1000)
    assert other.ctypes.data != address
    del survivor
    assert blocks.take(990).ctypes.data == address


def test_ever_changing_sizes_do_not_pile_up():
    blocks = pool.Pool()
    for size in range(1000, 100_000, 777):
        assert blocks.take(size).size >= size
        assert blocks.held <= 1.5 * size


def test_an_idle_pool_gives_its_memory_back(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    blocks = pool.Pool()
    kept = [blocks.take(1024)]
    blocks.take(4096)
    for expected in (1024, 0):
        deadline = time.monotonic() + 30
        while blocks.held != expected and time.monotonic() < deadline:
            time.sleep(0.01)
        assert blocks.held == expected
        kept.clear()
