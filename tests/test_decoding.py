"""The cached decoder and the searches, on a random model with a tiny vocabulary."""

import itertools

import numpy as np
import pytest
import torch
from tokenizers import BertWordPieceTokenizer

from vlg.model.layers.encoder_shape import EncoderShape
from vlg.model.oscar.architecture import OscarArchitecture
from vlg.model.oscar.constraints import Demand, names_to_use, plural
from vlg.model.oscar.decoder import Decoder
from vlg.model.oscar.items import Picture
from vlg.model.oscar.network import OscarModel
from vlg.model.oscar.reader import Reader
from vlg.model.oscar.search import banks_for, beam_search, draw
from vlg.model.oscar.vocabulary import Vocabulary
from vlg.model.tasks.caption import Captioning
from vlg.pipeline.hardware import Hardware

PIECES = ["[UNK]", "[CLS]", "[MASK]", "[SEP]", "hot", "dog", "cat", "##s"]
SEP, HOT, DOG, CAT, S = range(3, 8)


def random_reader(seed):
    torch.manual_seed(seed)
    encoder = EncoderShape(vocabulary=len(PIECES), positions=70, width=16, layers=2, heads=2, feed_forward_width=24)
    shape = OscarArchitecture(
        task="caption", encoder=encoder, feature_width=3, max_tokens=70, max_regions=9, word_head="tied"
    )
    model, hardware = OscarModel(shape), Hardware.choose("cpu", "fp32")
    model.word_head.known[:SEP] = False
    model.word_head.norm.weight.data *= 0.4
    vocabulary = Vocabulary(BertWordPieceTokenizer({piece: n for n, piece in enumerate(PIECES)}).to_str())
    return Reader(model, Captioning(shape, vocabulary, hardware.device), hardware)


def random_picture(seed, regions, tags):
    rows = np.random.default_rng(seed).random((regions, 9), np.float32)
    return Picture("", "", [], np.zeros((0, 4)), tags, rows[:, :3], rows[:, 3:])


def one_pass(reader, picture, captions):
    """Each caption's mean log-probability with no cache; its last piece is the one that ends it."""
    triples = [reader.task.with_guesses(list(pieces), picture, has_ended=False) for pieces in captions]
    batch = reader.task.collate(triples)
    own = reader.model(batch).words.log_softmax(1).gather(1, batch.word_targets[:, None] - SEP)[:, 0]
    return [float(part.mean()) for part in own.split([len(pieces) for pieces in captions])]


def test_sampled_captions_have_the_probabilities_of_one_uncached_pass():
    pictures = [random_picture(0, 4, [DOG]), random_picture(1, 0, []), random_picture(2, 1, [HOT, DOG, CAT, CAT])]
    with random_reader(0) as reader:
        drawn = draw(Decoder(reader, pictures, 6), torch.Generator().manual_seed(0))
        for picture, captions in zip(pictures, drawn, strict=True):
            ended = [caption for caption in captions if caption.has_ended]
            assert len({tuple(caption.pieces) for caption in ended}) > 1
            expected = one_pass(reader, picture, [[*caption.pieces, SEP] for caption in ended])
            assert [caption.score for caption in ended] == pytest.approx(expected, abs=1e-5)


def test_sampling_follows_the_models_probabilities():
    picture = random_picture(0, 2, [CAT])
    with random_reader(1) as reader:
        [drawn] = draw(Decoder(reader, [picture], 1500, length=3), torch.Generator().manual_seed(0))
        expected = np.exp(one_pass(reader, picture, [[piece] for piece in range(SEP, 8)]))
    firsts = np.array([[*caption.pieces, SEP][0] for caption in drawn])
    np.testing.assert_allclose(np.bincount(firsts - SEP, minlength=5) / len(firsts), expected, atol=0.04)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("words", "needed"),
    [([], 0), (["cat"], 1), (["hot dog"], 1), (["hot dog", "cat"], 2), (["hot", "dog", "cat"], 2)],
)
def test_a_wide_constrained_beam_finds_what_exhaustive_search_does(seed, words, needed):
    length, picture = 6, random_picture(seed, 3, [DOG])
    with random_reader(seed) as reader:
        vocabulary = reader.task.vocabulary

        def is_allowed(pieces):
            text = f" {vocabulary.text([SEP, *pieces])} "
            return sum(f" {word} " in text or f" {word}s " in text for word in words) >= needed

        # A caption ends with [SEP], or at the limit with a piece that is then dropped and must not carry on a name.
        bodies = [body for n in range(length - 1) for body in itertools.product((HOT, DOG, CAT, S), repeat=n)]
        every = [(*body, SEP) for body in bodies if is_allowed(body)]
        every += [
            (*body, last)
            for body in bodies
            for last in (HOT, DOG, CAT, S)
            if len(body) == length - 2 and is_allowed(body) and (last != S or is_allowed((*body, S, S)))
        ]
        scores = one_pass(reader, picture, every)
        demand = Demand([[vocabulary.pieces(word), vocabulary.pieces(f"{word}s")] for word in words], needed)
        [found] = beam_search(Decoder(reader, [picture], 32 * banks_for([demand]), length=length), [demand])
    assert found.pieces == list(every[np.argmax(scores)][:-1])
    assert found.score == pytest.approx(max(scores), abs=1e-5)


def test_names_are_the_surest_distinct_and_specific_ones():
    names = ["Animal", "Person", "Dog", "Dog", "Human face", "Bat (Animal)", "Vehicle", "Cup"]
    boxes = np.array([[0, 0, 0.5, 0.5]] * 6 + [[0.6, 0.6, 1, 1], [0, 0, 1, 1]])
    assert names_to_use(Picture("", "", names, boxes, [], boxes, boxes)) == ["dog", "bat", "vehicle"]
    singulars = "hot dog", "bus", "bench", "knife", "butterfly", "toy", "sheep", "computer mouse", "giraffe", "tomato"
    assert ", ".join(map(plural, singulars)) == (
        "hot dogs, buses, benches, knives, butterflies, toys, sheep, computer mice, giraffes, tomatoes"
    )
