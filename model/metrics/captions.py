"""Caption scores, with no Java and no network."""

import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from statistics import fmean

from ...pipeline.errors import UserError, blame
from ...pipeline.figures import percent
from . import Figures
from .ngrams import Cider, Comparison, References, Sentence

ROUGE_BETA = 1.2
JAVA_METRICS = "meteor", "spice"

_CLITIC = r"(?:n't|'(?:s|re|ve|ll|d|m))\b"
_TOKEN = re.compile(
    rf"""{_CLITIC}
    | (?:[a-z]\.){{2,}} | (?:mr|mrs|ms|dr|st|mt|jr|etc|vs|inc|ave|co)\.
    | \d+(?:[.,:]\d+)+(?:-\w+)*
    | can(?=not\b) | \w+(?=n't\b)
    | \w+(?:(?:[-/]|(?<=\b[od])'|\.(?=[a-z]))\w+)*
    | [^\w\s.,:;!?'"`\-\u2013\u2014\u2026\u201c\u201d\u2018]""",
    re.VERBOSE,
)
_OPEN_ENDS = "a an the and or of in on at to with by for from its his her their is are while as into near"
_DANGLING = frozenset(_OPEN_ENDS.split())


def words_of(caption: str) -> list[str]:
    """Lower-case Penn Treebank tokens without punctuation, as coco-caption has them."""
    return _TOKEN.findall(caption.lower().replace("\u2019", "'"))


def caption_scores(
    captions: Sequence[str],
    references: Sequence[Sequence[str]],
    domains: Sequence[str | None] = (),
    extra: Sequence[str] = (),
) -> Figures:
    """As on nocaps, each of the `domains` is scored on its own too. `extra` are some of JAVA_METRICS."""
    candidates, truths = [*map(words_of, captions)], [[*map(words_of, own)] for own in references]
    figures = _scores(candidates, truths) | {name: _with_java(name, candidates, truths) for name in extra}
    groups = defaultdict(list)
    for number, domain in enumerate(domains):
        groups[domain].append(number)
    by_domain = {
        domain: {"examples": len(own), **_scores([candidates[n] for n in own], [truths[n] for n in own])}
        for domain, own in groups.items()
        if domain
    }
    return figures | ({"by_type": dict(sorted(by_domain.items()))} if by_domain else {})


def _scores(candidates: Sequence[Sentence], truths: Sequence[Sequence[Sentence]]) -> Figures:
    references = References(truths)
    compared = Comparison(candidates, references)
    return {
        **{f"bleu_{order}": percent(score) for order, score in enumerate(compared.bleu(), start=1)},
        "rouge_l": percent(fmean(map(_rouge_l, candidates, truths))),
        # One image gives every n-gram a weight of zero.
        "cider": percent(Cider(references).scores(compared).mean()) if len(truths) > 1 else None,
        "broken_off": percent(fmean(not words or words[-1] in _DANGLING for words in candidates)),
    }


def _rouge_l(candidate: Sentence, references: Sequence[Sentence]) -> float:
    """The longest common subsequence is found with a bit for each of the candidate's words (Hyyrö, 2004)."""
    places: dict[str, int] = {}
    for number, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << number
    everything, precision, recall = (1 << len(candidate)) - 1, 0.0, 0.0
    for reference in references:
        unused = everything
        for word in reference:
            if matches := unused & places.get(word, 0):
                unused = (unused + matches | unused - matches) & everything
        if common := len(candidate) - unused.bit_count():
            precision, recall = max(precision, common / len(candidate)), max(recall, common / len(reference))
    return recall and (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def _with_java(name: str, candidates: Sequence[Sentence], truths: Sequence[Sequence[Sentence]]) -> float:
    if name not in JAVA_METRICS:
        raise UserError(f"The further metrics are {' and '.join(JAVA_METRICS)}, not {name}.")
    mend = 'It needs Java and the `java-metrics` extra: pip install ".[java-metrics]".'
    with blame(f"Cannot compute {name.upper()}", mend), redirect_stdout(sys.stderr):
        if not shutil.which("java"):
            raise ValueError("there is no java on the PATH")
        scorer = getattr(import_module(f"pycocoevalcap.{name}.{name}"), name.capitalize())()
        theirs = {number: [*map(" ".join, own)] for number, own in enumerate(truths)}
        return percent(scorer.compute_score(theirs, {n: [" ".join(own)] for n, own in enumerate(candidates)})[0])
