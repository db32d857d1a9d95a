"""What a model says about a photograph."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    box: list[float]
    """x1, y1, x2, y2 in the pixels of the picture, as a viewer shows it."""
    name: str
    """Empty for an unnamed box, and for the whole image."""
    score: float
    """Its share of a softmax over the picture's candidates."""


@dataclass(frozen=True)
class Answer:
    """The best candidate for a phrase."""

    image: str | None
    """The picture's path, if it had one."""
    phrase: str
    box: list[float] | None
    """None if nothing was detected."""
    name: str
    score: float
    runners_up: list[Candidate]


@dataclass(frozen=True)
class Predictions:
    run: str
    boxes: str
    """Where the candidates came from."""
    predictions: list[Answer]
    saved: list[str]
    """The pictures that were drawn."""
