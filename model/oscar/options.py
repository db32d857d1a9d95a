"""The choices that `eval` and `predict` offer for OSCAR's tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from ...pipeline.errors import UserError, listing

MAX_BEAMS = 100
BEAMS = 5
_TASKS = dict.fromkeys(("beams", "sample", "constrained", "metrics"), "caption") | {"shortlist": "retrieval"}


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    beams: int | None = None
    """1 is greedy. By default BEAMS."""
    sample: bool = False
    constrained: bool = False
    """Make detected names appear in the caption."""
    metrics: Sequence[str] = ()
    """Any of METEOR and SPICE."""
    shortlist: int | None = None
    """Rerank only this many candidates for each query."""
    is_validation: bool = False
    """A task may then take a cheaper way."""

    def check(self, task: str) -> None:
        given = [field.name for field in fields(self) if getattr(self, field.name) not in (None, False, (), [])]
        if strays := [f"--{name}".replace("metrics", "metric") for name in given if _TASKS.get(name, task) != task]:
            raise UserError(f"A run for {task} has no use for {listing(strays)}.")
        if self.beams is not None and not 1 <= self.beams <= MAX_BEAMS:
            raise UserError(f"--beams must be from 1 to {MAX_BEAMS}, not {self.beams}.")
        if self.shortlist is not None and self.shortlist < 1:
            raise UserError(f"--shortlist must be at least 1, not {self.shortlist}.")
        if self.sample and (self.beams or self.constrained):
            raise UserError("--sample draws one token at a time. Leave out --beams, --constrained and --include.")

    def decoding(self) -> str:
        way = "sampled" if self.sample else "greedy" if self.beams == 1 else f"{self.beams or BEAMS} beams"
        return way + ", constrained" * self.constrained

    def suffix(self) -> str:
        """What keeps the files of one way of scoring from replacing another's."""
        numbers = [
            f".{name}-{count}" for name, count in (("beams", self.beams), ("shortlist", self.shortlist)) if count
        ]
        return "".join(numbers) + ".sample" * self.sample + ".constrained" * self.constrained
