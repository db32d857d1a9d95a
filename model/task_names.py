"""Which tasks there are, their recipes, and which one a command is about."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ..pipeline.corpus import REFER
from ..pipeline.errors import UserError, listing
from ..pipeline.plugins import module_names
from ..pipeline.progress import log
from ..pipeline.shards import ShardSet
from . import tasks
from .oscar.recipes import OSCAR_RECIPES
from .refer.recipes import RECIPES

TASKS = module_names(tasks.__name__)
OSCAR_TASKS = [task for task in TASKS if task != REFER]
# These are kept apart from their tasks' modules, so that a command with nothing to do imports no torch.
_PAPERS_RECIPES: dict[str, Mapping[str, Any]] = {REFER: RECIPES, **OSCAR_RECIPES}


def task_class(task: str) -> Any:
    """The `Task` of one of OSCAR_TASKS."""
    return import_module(f"{tasks.__name__}.{task}").TASK


def recipes_of(task: str) -> Mapping[str, Any]:
    return _PAPERS_RECIPES.get(task) or task_class(task).recipes


def choose_task(corpus: ShardSet, task: str | None) -> str:
    """The one asked for, if the data allows it; else the data's usual one."""
    usual, *others = served = corpus.settings["tasks"]
    if task is None:
        if others:
            log.info("The task is %s. With --task, the data also serves for: %s.", usual, listing(others))
        return usual
    if task not in TASKS:
        raise UserError(f"There is no task {task}. Choose from: {listing(TASKS)}.")
    if task not in served and (task in _PAPERS_RECIPES or task_class(task).data_of not in served):
        raise UserError(f"{corpus.settings['dataset']} is data for {listing(served)}, and not for {task}.")
    return task
