"""GQA: as VQA, but a question has one answer, which must be given to the letter."""

from .vqa import Answering

TASK = Answering
