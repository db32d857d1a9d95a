"""Which task a command is about."""

from collections.abc import Mapping
from typing import Any

from ..pipeline.corpus import REFER
from ..pipeline.errors import UserError, listing
from ..pipeline.progress import log
from ..pipeline.shards import ShardSet
from .oscar.recipes import OSCAR_RECIPES
from .recipes import RECIPES

RECIPES_BY_TASK: dict[str, Mapping[str, Any]] = {REFER: RECIPES, **OSCAR_RECIPES}


def choose_task(corpus: ShardSet, task: str | None) -> str:
    """The one asked for, if the data allows it; else the data's usual one."""
    usual, *others = tasks = corpus.settings["tasks"]
    if task is None and others:
        log.info("The task is %s. With --task, the data also serves for: %s.", usual, listing(others))
    if task is not None and task not in tasks:
        raise UserError(f"{corpus.settings['dataset']} is data for {listing(tasks)}, and not for {task}.")
    return task or usual
