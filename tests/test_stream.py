import multiprocessing

import pytest
import torch

from vlg.model import RECIPES
from vlg.model.data import Data
from vlg.model.lexicon import Lexicon
from vlg.model.pretrained import start_from_bert
from vlg.model.refer.stream import ReferStream
from vlg.model.stream import WINDOW
from vlg.pipeline import UserError, build_edges, extract_rois
from vlg.pipeline.vectors import count_strings
from vlg.pipeline.workspace import Workspace


def make_stream(workdir, bert, batch_size=32, seed=0, max_pieces=36):
    data = Data.for_recipe(Workspace(workdir), RECIPES["default"], None, [])
    words, names = count_strings(data.corpus, data.regions)
    lexicon = Lexicon.build(start_from_bert(str(bert)).tokenizer_json, [*words, *names], max_pieces)
    return ReferStream(data, lexicon, "train", batch_size, torch.device("cpu"), seed)


def tensors_of(batches):
    return [tensor.clone() for batch in batches for tensor in batch.tensors()]


@pytest.mark.parametrize("batch_size", [1, 7, 64, 10_000])
def test_each_epoch_is_a_new_order_of_every_example(prepared, tiny_bert, batch_size):
    stream = make_stream(prepared, tiny_bert, batch_size)
    steps = stream.steps_per_epoch
    first, second = (
        [place for step in range(start, start + steps) for place in stream.places(step)] for start in (0, steps)
    )
    everything = [[shard, number] for shard, count in enumerate(stream.counts) for number in range(count)]
    assert sorted(first) == sorted(second) == everything
    assert first != second and len({shard for shard, _ in first[:20]}) > 2
    assert make_stream(prepared, tiny_bert, 10_000, seed=1).places(0) != first


def test_an_epoch_reads_each_shard_once_and_holds_a_window(prepared, tiny_bert, monkeypatch):
    from vlg.model.refer import stream as module

    stream, loads, load = make_stream(prepared, tiny_bert), [], module.load_shard
    monkeypatch.setattr(module, "load_shard", lambda *arguments: loads.append(arguments[2]) or load(*arguments))
    assert sum(len(batch.choices) for batch in stream.batches(range(stream.steps_per_epoch))) == stream.examples
    assert len(loads) == len(set(loads)) > WINDOW == len(stream._loaded)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("store", ["hdf5", "zarr"])
@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_workers_give_the_same_batches(prepared, scenes, tiny_resnet, tiny_bert, glove, store, start_method):
    extract_rois(scenes, backbone=str(tiny_resnet), image_size=64, store=store, workdir=prepared)
    build_edges("glove", model=glove, workdir=prepared)
    steps = range(10, 30)
    expected = tensors_of(make_stream(prepared, tiny_bert).batches(steps))  # the parent has read before it forks
    made = tensors_of(make_stream(prepared, tiny_bert).batches(steps, workers=2, start_method=start_method))
    torch.testing.assert_close(made, expected, atol=0, rtol=0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_complaint_arrives_as_it_was_worded(prepared, tiny_bert, workers):
    with pytest.raises(UserError, match=r'^The sentence "the .* has over 3 word pieces'):
        list(make_stream(prepared, tiny_bert, max_pieces=3).batches(range(2), workers))
