"""BERT's way to hide the tokens that are to be predicted."""

import numpy as np

from .task import Task
from .triples import Triple

MASKED, RANDOM = 0.8, 0.1  # the rest stay as they are


def corrupt(task: Task, triple: Triple, places: list[int], random: np.random.Generator) -> Triple:
    """`places` count through the sentence and then the tags."""
    tokens = [*triple.sentence, *triple.tags]
    targets = [tokens[place] for place in places]
    for place, draw in zip(places, random.random(len(places)), strict=True):
        if draw < MASKED:
            tokens[place] = task.vocabulary.mask
        elif draw < MASKED + RANDOM:
            tokens[place] = int(random.integers(task.architecture.encoder.vocabulary))
    first = len(triple.sentence)
    return Triple(tokens[:first], tokens[first:], triple.picture, predicted=places, targets=targets)
