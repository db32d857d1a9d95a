import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from helpers import contents, editing, only_set

from vlg.pipeline import UserError
from vlg.pipeline.store import open_store
from vlg.pipeline.tables import Features
from vlg.pipeline.workspace import Workspace, locked

STORES = ["hdf5", "zarr"]


@pytest.fixture
def extract(vlg, scenes, tiny_resnet):
    options = "--backbone", tiny_resnet, "--image-size", 64, "--shard-size", 10
    return lambda *more, run=vlg.json: run("extract-rois", scenes, *options, *more)


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("seed", range(3))
def test_arrays_come_back_as_they_went_in(tmp_path, kind, seed):
    generator = np.random.default_rng(seed)
    arrays = {
        np.dtype(dtype).name: (generator.random(generator.integers(4, size=rank)) * 99).astype(dtype)
        for dtype, rank in ((np.float16, 2), (np.float32, 2), (np.int32, 1), (np.int64, 1), (np.uint8, 1))
    } | {"zeros": np.zeros(5), "no_columns": np.zeros((3, 0), np.float16)}
    store = open_store(kind, tmp_path / "a [b] c", "regions/x")
    store.write("shard", arrays)
    for name, array in store.read("shard", arrays).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
    assert [bool(stamp) for stamp in store.stamps(["absent", "shard"])] == [False, True]


@pytest.mark.parametrize(("kind", "opener"), [("hdf5", h5py.File), ("zarr", zarr.open_group)])
def test_the_plain_library_reads_a_shard(extract, tmp_path, kind, opener):
    extract("--store", kind)
    shard = only_set(tmp_path / "work", "regions").shards[0]
    stored = opener(shard.store.locate(shard.name), mode="r")
    assert stored["features"].dtype == np.float16
    assert stored["boxes_offsets"][-1] == stored["boxes"].shape[0] == stored["features"].shape[0]


def test_both_stores_hold_the_same_and_changing_store_computes_nothing(extract, vlg, glove, tmp_path):
    for kind in STORES:
        extract("--store", kind, "--workdir", tmp_path / kind)
        vlg.json("build-edges", "--type", "glove", "--model", glove, "--workdir", tmp_path / kind)
    assert contents(tmp_path / "hdf5") == contents(tmp_path / "zarr")

    assert extract("--store", "zarr", "--workdir", tmp_path / "hdf5")["extracted_images"] == 0
    assert not vlg.json("build-edges", "--type", "glove", "--model", glove, "--workdir", tmp_path / "hdf5")[
        "built_examples"
    ]
    assert contents(tmp_path / "hdf5") == contents(tmp_path / "zarr") and not list(tmp_path.glob("hdf5/**/*.h5"))


@pytest.mark.parametrize("kind", STORES)
def test_a_flipped_bit_is_named_and_a_rerun_mends_only_that_shard(extract, tmp_path, kind):
    extract("--store", kind)
    before = contents(tmp_path / "work")
    shard = only_set(tmp_path / "work", "regions").shards[1]
    path = Path(shard.store.locate(shard.name), "" if kind == "hdf5" else "features/c/0/0")
    data = bytearray(path.read_bytes())
    data[data.index(shard.read(Features).features.tobytes()) + 9] ^= 1
    path.write_bytes(data)

    with pytest.raises(UserError, match=f"{shard.name}.*`features` fails its checksum"):
        shard.read(Features)
    assert extract()["extracted_images"] == 10
    assert contents(tmp_path / "work") == before


@pytest.mark.parametrize("kind", STORES)
def test_a_copied_workspace_needs_no_work(extract, tmp_path, kind):
    extract("--store", kind)
    shutil.copytree(tmp_path / "work", tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "work")
    assert extract("--workdir", tmp_path / "copy")["extracted_images"] == 0


def test_a_second_writer_is_refused(extract, vlg, tmp_path):
    with locked(tmp_path / "work"):
        assert "Another vlg command is writing" in extract(run=vlg.error)


def test_shards_that_a_trainer_streams_outlast_an_edit(vlg, own_scenes, tmp_path):
    extract = "extract-rois", own_scenes, "--backbone", "none"
    vlg.json(*extract)
    streamed = Workspace().corpus().shards
    with editing(own_scenes) as (refs, _):
        refs[0]["sentences"][0]["sent"] = "a mended phrase"
    with locked(tmp_path / "work/runs/busy"):
        vlg.json(*extract)
    assert all(shard.is_readable() for shard in streamed)
    shutil.copytree(own_scenes, tmp_path / "renamed")
    vlg.json("extract-rois", tmp_path / "renamed", "--backbone", "none")
    assert len(list(tmp_path.glob("work/corpus/*.h5"))) == len(Workspace().corpus().shards)
    assert Workspace().corpus().settings["dataset"] == "renamed (unc)"


def test_a_newer_format_is_refused(vlg, prepared):
    path = prepared / "corpus/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "has format 99" in vlg.error("train", "--workdir", prepared)
