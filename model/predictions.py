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


@dataclass(frozen=True)
class Reply:
    """A caption, or the answer to a question."""

    image: str | None
    sentence: str | None
    """What was asked; None for a caption."""
    text: str
    score: float
    """The answer's probability, or the geometric mean of those of a caption's tokens."""
    tags: list[str]


@dataclass(frozen=True)
class Replies:
    run: str
    task: str
    predictions: list[Reply]
    unreadable: list[str]
    """A message for each picture of a folder that was passed over."""


@dataclass(frozen=True)
class Found:
    image_id: str
    file_name: str
    score: float
    """The log odds that it matches."""


@dataclass(frozen=True)
class Matches:
    run: str
    query: str
    images: int
    """How many were searched."""
    matches: list[Found]
