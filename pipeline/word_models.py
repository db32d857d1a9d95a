"""The pretrained models that give a string its vector. Each returns [strings, width] float32, zero where unknown."""

import gzip
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .errors import UserError, blame
from .hub import loading
from .progress import log
from .runner import shared_model
from .words import simple_words

CLIP_TOKENS = 77
GLOVE_DOWNLOADS = "glove-wiki-gigaword-", "glove-twitter-"  # gensim-data's names start with these


@dataclass(frozen=True)
class WordModel:
    name: str
    digest: str
    device: str


def sentence_vectors(model: WordModel, strings: list[str]) -> np.ndarray:
    """CLIP's text tower, or any other sentence-transformers model. Always float32: a cache must not vary."""
    with shared_model(_load_sentence_model, model) as network:
        # No string has more tokens than bytes. CLIP reads 77, with its two markers.
        tokenizer, limit = network.tokenizer, network.max_seq_length or CLIP_TOKENS
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # CLIP's is inside its processor
        long = [text for text in strings if len(text.encode()) + 2 > limit]
        if cut := sum(len(tokenizer.encode(text)) > limit for text in long):
            log.warning("Words and names that are cut to the %d tokens that %s reads: %d.", limit, model.name, cut)
        return network.encode(strings, batch_size=256, show_progress_bar=False).astype(np.float32)


def crop_vectors(model: WordModel, crops: list[Any]) -> np.ndarray:
    """CLIP's image tower, on PIL images."""
    mend = "Give --model a CLIP, such as sentence-transformers/clip-ViT-B-32."
    with shared_model(_load_sentence_model, model) as network:
        if not hasattr(getattr(network[0], "processor", None), "image_processor"):  # else it would embed their repr
            raise UserError(f"The model {model.name} reads text alone, so it cannot embed pictures. {mend}")
        with blame(f"The model {model.name} cannot embed pictures", mend):
            return network.encode(crops, show_progress_bar=False)


def _load_sentence_model(model: WordModel) -> Any:
    if Path(model.name).is_file():
        raise UserError(f"{model.name} is a file, not a sentence-transformers model. For GloVe, give --type glove.")
    with loading(model.name, "word model", "--model"):
        from sentence_transformers import SentenceTransformer

        from .hardware import Hardware

        return SentenceTransformer(model.name, device=str(Hardware.choose(model.device).device)).float()


def glove_vectors(model: WordModel, strings: list[str]) -> np.ndarray:
    """A string's own GloVe vector, or else the mean over its words: "hot dog" is "hot" and "dog"."""
    table = _read_glove(_glove_file(model.name), {key for text in strings for key in (text, *simple_words(text))})
    vectors = np.zeros((len(strings), table.vector_size), np.float32)
    for row, text in enumerate(strings):
        if known := [text] if text in table else [word for word in simple_words(text) if word in table]:
            vectors[row] = table[known].mean(axis=0)
    return vectors


def _glove_file(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if not name.startswith(GLOVE_DOWNLOADS):
        raise UserError(f"There is no GloVe file {name}. Give a text file of vectors, such as glove.6B.50d.txt.")
    from gensim import downloader

    mend = "Download glove.6B.zip from Stanford's GloVe page and give --model glove.6B.50d.txt."
    with blame(f"Cannot download {name}", mend), redirect_stdout(sys.stderr):
        return Path(str(downloader.load(name, return_path=True)))


def _read_glove(path: Path, wanted: set[str]) -> Any:
    """gensim parses only the wanted rows: all 400,000 would take far longer than the rest of the stage."""
    from gensim.models import KeyedVectors

    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        blame(f"Cannot read {path} as GloVe vectors", "Each line must be a word and its numbers."),
        opener(path, "rt", encoding="utf-8-sig") as lines,
        tempfile.TemporaryDirectory() as scratch,
    ):
        rows = (line.replace("\t", " ").strip(" \n") for line in lines)
        rows = (row for row in rows if row.count(" ") > 1)  # not blank, nor word2vec's header of two numbers
        first = next(rows, None)
        if first is None:
            raise ValueError("it holds no vectors")
        kept = [first, *(row for row in rows if row.partition(" ")[0] in wanted)]
        if uneven := [row.partition(" ")[0] for row in kept if row.count(" ") != first.count(" ")]:
            raise ValueError(f"the row for {uneven[0]!r} is not as long as the first row")
        subset = Path(scratch, "subset.txt")
        subset.write_text("\n".join(kept), encoding="utf-8")
        table = KeyedVectors.load_word2vec_format(subset, no_header=True)
        if not np.isfinite(table.vectors).all():
            raise ValueError("some of its numbers are not finite")
        return table


@dataclass(frozen=True)
class VectorKind:
    default_model: str
    embed: Callable[[WordModel, list[str]], np.ndarray]


VECTOR_KINDS = {
    "clip": VectorKind("sentence-transformers/clip-ViT-B-32", sentence_vectors),
    "glove": VectorKind("glove-wiki-gigaword-50", glove_vectors),  # Stanford's 6B, 50-d
}
