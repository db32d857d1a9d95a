"""The sizes and wiring of an OSCAR model, and the limits on its input."""

from dataclasses import dataclass
from typing import Any, Literal

from ..layers.encoder_shape import EncoderShape

CAPTION_SLOTS = 40  # a caption's positions, with [CLS] and [SEP]. Its tags follow them, however short it is


@dataclass(frozen=True, kw_only=True)
class OscarArchitecture:
    task: str
    encoder: EncoderShape
    feature_width: int
    """Without the six numbers of the box."""
    dropout: float = 0.0
    region_norm_epsilon: float | None = None
    """None for no LayerNorm on regions."""

    tags: bool = True
    max_tokens: int
    """The sentence and the tags together, with [CLS] and [SEP]s."""
    max_regions: int
    whole_image: bool = False
    """Whether the whole image is the first region. The authors' features have none."""

    classes: int = 0
    answers: tuple[str, ...] = ()
    """What the classes mean, where they are answers."""
    hidden_scale: int = 0
    """The classifier's hidden layer, in encoder widths. 0 makes it linear."""
    hidden_norm: bool = False
    shortlist: bool = False
    word_head: Literal["none", "tied", "untied"] = "none"

    @property
    def images_per_example(self) -> int:
        return 2 if self.task == "nlvr2" else 1

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "OscarArchitecture":
        return cls(**{**saved, "encoder": EncoderShape(**saved["encoder"]), "answers": tuple(saved["answers"])})
