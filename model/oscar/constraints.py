"""Which names a constrained caption must use, and in what forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...pipeline.boxes import iou
from ...pipeline.errors import UserError
from .items import Picture
from .vocabulary import Vocabulary

MAX_NAMES = 3  # of a detector's; each doubles the beams
NAMES_NEEDED = 2
MAX_INCLUDED = 4
SAME_OBJECT_IOU = 0.85


def _set_of(names: str) -> frozenset[str]:
    return frozenset(names.split(", "))


# People are described in many ways, and parts and backgrounds are seldom worth naming.
_PASSED_OVER = _set_of(
    "person, man, woman, boy, girl, mammal, clothing, footwear, fashion accessory, sports equipment, personal care, "
    "auto part, vehicle registration plate, wheel, tire, seat belt, door handle, plumbing fixture, bathroom accessory, "
    "kitchenware, office supplies, hiking equipment, building, tree, plant, skull"
)
_GENERAL = _set_of(
    "animal, carnivore, bird, reptile, insect, fish, invertebrate, vehicle, land vehicle, watercraft, aircraft, food, "
    "fruit, vegetable, dessert, baked goods, fast food, drink, furniture, tableware, tool, weapon, toy, flower, "
    "musical instrument, home appliance, kitchen appliance, ball, container"
)
_IRREGULAR = {"person": "people", "child": "children", "mouse": "mice", "goose": "geese", "foot": "feet"}
_IRREGULAR |= {"tooth": "teeth", "man": "men", "woman": "women", "ox": "oxen", "cactus": "cacti", "skis": "ski"}
_UNCHANGED = _set_of("sheep, deer, fish, goldfish, jellyfish, aircraft, broccoli, scissors, jeans, glasses, shorts")
_ENDINGS = (r"(?<=[^aeiou])y$", "ies"), (r"(?<=i)fe$|(?<=[la])f$", "ves"), (r"(?<=[sxz])$|(?<=[cs]h|to)$", "es")


@dataclass(frozen=True)
class Demand:
    names: Sequence[Sequence[Sequence[int]]] = ()
    """For each name, the word pieces of each of its forms."""
    needed: int = 0
    """How many of the names must appear."""


def plural(name: str) -> str:
    start, space, word = name.rpartition(" ")
    if word in _UNCHANGED or word in _IRREGULAR:
        return start + space + _IRREGULAR.get(word, word)
    return next((re.sub(old, new, name, count=1) for old, new in _ENDINGS if re.search(old, word)), f"{name}s")


def names_to_use(picture: Picture) -> list[str]:
    """The surest few. Where "dog" and "animal" are one object, it is a dog."""
    names = [re.sub(r"\s*\(.*\)", "", name).strip().lower() for name in picture.names]
    specific = picture.boxes[[bool(name) and name not in _GENERAL for name in names]]
    worthy = (
        name
        for name, box in zip(names, picture.boxes, strict=True)
        if name and name not in _PASSED_OVER and not name.startswith("human ")
        if name not in _GENERAL or not (iou(specific, box) >= SAME_OBJECT_IOU).any()
    )
    return list(dict.fromkeys(worthy))[:MAX_NAMES]


def demand_for(vocabulary: Vocabulary, picture: Picture, constrained: bool, include: Sequence[str] = ()) -> Demand:
    """All the words to `include`, or else some of the picture's own names."""
    if len(include) > MAX_INCLUDED:
        raise UserError(f"Give at most {MAX_INCLUDED} words to include.")
    forms = [_forms(vocabulary, name) for name in include or (names_to_use(picture) if constrained else [])]
    if include and not all(forms):
        raise UserError(f"The run's tokenizer cannot spell {include[forms.index([])]!r}.")
    forms = [own for own in forms if own]
    return Demand(forms, len(forms) if include else min(len(forms), NAMES_NEEDED))


def _forms(vocabulary: Vocabulary, name: str) -> list[list[int]]:
    spellings = map(vocabulary.pieces, dict.fromkeys([name, plural(name.strip().lower())]) if name.strip() else ())
    return [pieces for pieces in spellings if pieces and vocabulary.unknown not in pieces]
