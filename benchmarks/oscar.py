"""OSCAR at base size on made-up input, per second: vlg's, and plain padded float32 on transformers' BERT."""

import json
import time
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from made_up import BERT_BASE_6
from torch.nn import functional

from vlg.model.metrics.captions import caption_scores, words_of
from vlg.model.oscar.architecture import OscarArchitecture
from vlg.model.oscar.items import Item, Picture
from vlg.model.oscar.network import OscarModel
from vlg.model.oscar.options import ScoringOptions
from vlg.model.oscar.ranking import match_scores
from vlg.model.oscar.reader import Reader
from vlg.model.oscar.recipes import OSCAR_RECIPES
from vlg.model.oscar.vocabulary import Vocabulary
from vlg.model.pretrained import load_tokenizer
from vlg.model.ranks import Ranks
from vlg.model.task_names import task_class
from vlg.pipeline.hardware import Hardware

from .inputs import FEATURE_WIDTH

BASE = replace(BERT_BASE_6, layers=12)
BATCH, BEAMS, REGION_SLOTS = 32, 5, 50
# The authors' text slots, and the mean pieces of a sentence and of tags, and the mean regions, that fill them.
SIZES = {"pretrain": (35, 12, 15, 30), "retrieval": (70, 12, 31, 31), "caption": (50, 12, 25, 31)}


def made_up_items(task, count):
    generator, items = np.random.default_rng(0), []
    for number in range(count):
        sentence, tags, regions = (round(mean * generator.uniform(0.6, 1.4)) for mean in SIZES[task][1:])
        words = [generator.integers(2000, 9000, size).tolist() for size in (sentence, tags)]
        rows = generator.random((regions, FEATURE_WIDTH + 6), np.float32)
        picture = Picture("", str(number), [], np.zeros((0, 4)), words[1], rows[:, 6:].astype(np.float16), rows[:, :6])
        items.append(Item("", "", words[0], {}, picture))
    return items


def per_second(work, count, repeats):
    work()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return count * repeats / (time.perf_counter() - started)


def vlg_rate(name, precision):
    """Making the batches is timed too."""
    hardware, recipe, kind = Hardware.choose("cpu", precision), OSCAR_RECIPES[name]["base"], task_class(name)
    sizes = {"feature_width": FEATURE_WIDTH, "max_tokens": recipe.max_tokens, "max_regions": REGION_SLOTS}
    shape = OscarArchitecture(task=name, encoder=BASE, dropout=0.1, **sizes, **kind.heads(recipe, []))
    model, items = OscarModel(shape), made_up_items(name, 4 * BATCH)
    model.initialise()
    task = kind(shape, Vocabulary(load_tokenizer("google/bert_uncased_L-2_H-128_A-2", BASE)), hardware.device)
    if name == "pretrain":
        learner, random = task.learner(model, recipe, hardware, Ranks(), []), np.random.default_rng(0)
        parts = (items[start : start + BATCH] for start in range(0, len(items), BATCH))
        return per_second(lambda: learner.learn(task.batch(next(parts), items, recipe, random), 0, 1e-5), BATCH, 3)
    with Reader(model, task, hardware) as reader:
        if name == "retrieval":
            pairs = [(item.pieces, item.picture) for item in items]
            return per_second(lambda: match_scores(reader, pairs), len(pairs), 3)
        pictures = [item.picture for item in items[:BATCH]]
        return per_second(lambda: task.write(reader, pictures, ScoringOptions(beams=BEAMS)), BATCH, 1)


def plain_rate(name):
    """Its time does not depend on how many slots are used."""
    from transformers import BertConfig, BertForPreTraining

    bert, to_width = (
        BertForPreTraining(BertConfig(attn_implementation="eager")),
        torch.nn.Linear(FEATURE_WIDTH + 6, 768),
    )
    optimizer = torch.optim.AdamW([*bert.parameters(), *to_width.parameters()], lr=1e-5)

    def states(rows, tokens, regions=REGION_SLOTS):
        text = bert.bert.embeddings(torch.randint(9000, (rows, tokens)))
        nodes = torch.cat([text, to_width(torch.rand(rows, regions, FEATURE_WIDTH + 6))], dim=1)
        return bert.bert.encoder(nodes, torch.zeros(rows, 1, 1, tokens + regions))[0]

    def learn():
        hidden = states(BATCH, SIZES[name][0])
        words, matches = bert.cls(hidden, bert.bert.pooler(hidden))
        labels = torch.where(torch.rand(hidden.shape[:2]) < 0.05, 2000, -100)
        loss = functional.cross_entropy(words.flatten(0, 1), labels.flatten())
        (loss + functional.cross_entropy(matches, torch.zeros(BATCH, dtype=torch.int64))).backward()
        optimizer.step()
        optimizer.zero_grad()

    def decode():
        """All is encoded again at each step: the caption so far, a [MASK], the 30 tag slots and the regions."""
        for length in range(1, 20):
            words = bert.cls.predictions(states(BEAMS, length + 1 + 30)[:, : length + 1 + 30])
            words[:, length].log_softmax(dim=1).flatten().topk(2 * BEAMS)

    if name == "pretrain":
        bert.train()
        return per_second(learn, BATCH, 1)
    with torch.no_grad():
        bert.eval()
        if name == "retrieval":
            return per_second(
                lambda: bert.cls.seq_relationship(bert.bert.pooler(states(BATCH, SIZES[name][0]))), BATCH, 2
            )
        return per_second(decode, 1, 1)


def scoring_seconds(path):
    """vlg's, with tokenising; and those of pycocoevalcap's BLEU, ROUGE-L and CIDEr on tokenised text."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    records = json.loads(Path(path).read_bytes())
    references = {n: [" ".join(words_of(text)) for text in own["captions"]] for n, own in enumerate(records)}
    captions = {n: [" ".join(words_of(own["prediction"]))] for n, own in enumerate(records)}
    started = time.perf_counter()
    caption_scores([own["prediction"] for own in records], [own["captions"] for own in records])
    between = time.perf_counter()
    with redirect_stdout(StringIO()):
        for scorer in (Bleu(), Rouge(), Cider()):
            scorer.compute_score(references, captions)
    return between - started, time.perf_counter() - between
