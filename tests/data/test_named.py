import hashlib
import shutil
import socket
from pathlib import Path

import pytest

from capsnets.data import named
from tests.data.loading import open_source
from tests.files import stripes, write_cifar, write_parquet


def test_the_sample_is_small_balanced_and_licensed():
    folder, source = named.fetch(named.find_named(named.SAMPLE)), open_source(named.SAMPLE)
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 5_000_000
    assert "Zalando" in (folder / "LICENSE").read_text()
    for split, per_class in (("train", 900), ("test", 200)):
        assert sorted(source.splits[split].labels) == sorted(list(range(10)) * per_class)


def test_a_local_copy_is_known_by_its_content_not_its_name(tmp_path, stripes_folder):
    shutil.copytree(named.fetch(named.find_named(named.SAMPLE)), tmp_path / "anything")
    assert open_source("anything").splits["test"].names[9] == "Ankle boot"
    shutil.copytree(stripes_folder, tmp_path / "data/fashion-mnist")
    assert open_source("data/fashion-mnist").named is None
    names = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    write_cifar(tmp_path / "unpacked", names, hundred=False, binary=True)
    assert open_source("unpacked").name == "cifar10"


def test_a_name_is_downloaded_once_and_only_whole(monkeypatch):
    requests = []

    def snapshot_download(repository, local_dir, **options):
        requests.append((repository, options["repo_type"]))
        write_parquet(
            local_dir / "cifar100/train-00000-of-00001.parquet", *stripes(9), ("img", "fine_label"), ["a", "b", "c"]
        )
        if len(requests) == 1:
            raise ConnectionError("the line dropped")

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    with pytest.raises(OSError, match=r"Could not download cifar100 \(the line dropped\). Give a local folder"):
        open_source("cifar100")
    assert list(Path("downloads").iterdir()) == []
    assert open_source("CIFAR-100").splits["train"].names == ("a", "b", "c")
    assert open_source("cifar100").location == "cifar100"
    assert requests == [("uoft-cs/cifar100", "dataset")] * 2


def test_plain_downloads_are_checked(tmp_path, stripes_folder):
    sums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in stripes_folder.iterdir()}
    named.download_checked(stripes_folder.as_uri(), sums, tmp_path)
    assert len(open_source(tmp_path).splits["test"].labels) == 30
    with pytest.raises(OSError, match="does not have its published checksum"):
        named.download_checked(stripes_folder.as_uri(), dict.fromkeys(sums, "0" * 32), tmp_path)


def test_a_silent_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(named, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(TimeoutError):
        named.download_checked(f"http://127.0.0.1:{server.getsockname()[1]}", {"file": ""}, tmp_path)
