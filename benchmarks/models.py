"""The inner loops of training and scoring, in sentences per second: vlg's, and the plain version's."""

import copy
import time
from itertools import islice

import torch
from made_up import BERT_BASE_6, BERT_TINY, random_model
from plain import PlainModel, pad, plain_loss

from vlg.model import RECIPES
from vlg.model.data import Data
from vlg.model.learner import Learner
from vlg.model.lexicon import Lexicon
from vlg.model.pretrained import load_tokenizer
from vlg.model.ranks import Ranks
from vlg.model.refer.architecture import Architecture
from vlg.model.refer.stream import ReferStream
from vlg.model.session import SCORING_BATCH
from vlg.model.tasks import refer
from vlg.pipeline.hardware import Hardware, has_bfloat16
from vlg.pipeline.vectors import count_strings
from vlg.pipeline.workspace import Workspace

from .inputs import FEATURE_WIDTH

RECIPE = RECIPES["clip-output-mask"]
ENCODERS = {"paper size": BERT_BASE_6, "2-layer": BERT_TINY}
AUTHORS_BATCH = 16  # four are accumulated into a step
WARM_UP = {"cpu": 2, "cuda": 20}  # untimed steps


def native_bfloat16(device):
    return has_bfloat16(torch.device(device))


def open_stream(workdir, split, shuffled, device):
    data = Data.for_recipe(Workspace(workdir), RECIPE, None, [])
    words, names = count_strings(data.corpus, data.regions)
    lexicon = Lexicon.build(load_tokenizer("google/bert_uncased_L-2_H-128_A-2", BERT_TINY), [*words, *names], 500)
    batch_size = RECIPE.batch_size if split == "train" else SCORING_BATCH[device.type]
    return ReferStream(data, lexicon, split, batch_size, device, seed=0 if shuffled else None)


def timed(work, warm_up, items, device):
    """Seconds for `items`, making them included."""
    synchronize = getattr(torch, device.type).synchronize
    for number, item in enumerate(warm_up):
        work(number, item)
    synchronize()
    started = time.perf_counter()
    for number, item in enumerate(items):
        work(number, item)
    synchronize()
    return time.perf_counter() - started


def vlg_rate(stream, learns, encoder, steps, hardware, workers=0):
    """Streaming from the shards, with none loaded at the start."""
    model, device = random_model(RECIPE, encoder, FEATURE_WIDTH), hardware.device
    model.initialise(RECIPE)
    warm_up = copy.deepcopy(stream).batches(range(WARM_UP[device.type]))

    def from_cold():
        yield from islice(stream.batches(range(steps), workers), steps)  # stops short of the workers' shutdown

    batches = from_cold()
    if learns:
        model.embeddings.train_only(torch.from_numpy(stream.lexicon.used_ids()))
        learner = Learner(model, refer.LOSSES[RECIPE.loss], RECIPE, hardware, Ranks())
        seconds = timed(lambda step, batch: learner.learn(batch, step, 1e-5), warm_up, batches, device)
    else:
        model.to(device).eval()
        with torch.no_grad(), hardware.autocast():
            seconds = timed(lambda _, batch: refer.choose(model(batch), batch), warm_up, batches, device)
    return sum(map(stream.size_of, range(steps))) / seconds


def plain_rate(stream, learns, encoder, steps, hardware):
    """The same examples in batches of 16, padded and on the device beforehand, so that loading costs it nothing."""
    model = PlainModel(Architecture.of(RECIPE, encoder, FEATURE_WIDTH, 1)).to(hardware.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def parts(step):
        samples = stream.samples(step)
        starts = range(0, len(samples), AUTHORS_BATCH)
        return [pad(samples[start : start + AUTHORS_BATCH]).map(lambda t: t.to(hardware.device)) for start in starts]

    def learn(_, batches):
        for batch in batches:
            with hardware.autocast():
                logits = model(batch)
            (plain_loss(RECIPE.loss, logits, batch) / len(batches)).backward()
        optimizer.step()
        optimizer.zero_grad()

    def score(_, batches):
        with torch.no_grad(), hardware.autocast():
            return [model(batch).argmax(dim=1) for batch in batches]

    model.train(learns)
    batches = [parts(step) for step in range(steps)]
    seconds = timed(learn if learns else score, batches[: WARM_UP[hardware.device.type]], batches, hardware.device)
    return sum(map(stream.size_of, range(steps))) / seconds


def rate_on_workspace(workdir, split, shuffled, encoder, steps, side, precision):
    # Choosing hardware also tunes the allocator, which is vlg's doing and so not for the plain side.
    hardware = Hardware.choose("cpu", precision) if side == "vlg" else Hardware(torch.device("cpu"), precision)
    stream = open_stream(workdir, split, shuffled, hardware.device)
    rate = vlg_rate if side == "vlg" else plain_rate
    return rate(stream, split == "train", ENCODERS[encoder], steps, hardware)
