"""`search`: rank the workspace's pictures for a sentence."""

from pathlib import Path

from ..model.data import Data
from ..model.predictions import Found, Matches
from ..model.runs import Run
from ..pipeline.errors import UserError
from ..pipeline.progress import progress
from ..pipeline.workspace import Workspace
from .given import checked_phrases


def search(
    query: str,
    *,
    top: int = 10,
    run: str | Path | None = None,
    regions: str | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Matches:
    """Every picture is scored with the sentence, whatever its split, and whether or not it has captions."""
    workspace, [query] = Workspace(workdir), checked_phrases(query)
    if top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    searcher = Run.find(workspace, run)
    searcher.require_task("`vlg search`", "retrieval")
    data = Data.for_run(workspace, searcher, regions)

    from ..model.oscar.items import Shelf
    from ..model.oscar.ranking import match_scores
    from ..model.oscar.session import open_reader
    from ..pipeline.hardware import Hardware

    reader, found = open_reader(searcher, Hardware.choose(device, precision)), []
    shelf, pieces = Shelf(data, reader.task.architecture, reader.task.vocabulary), reader.task.vocabulary.pieces(query)
    with reader, progress("searching", len(data.corpus.gathered("image_ids")), "images") as advance:
        for pictures in map(shelf.pictures, range(len(data.corpus.shards))):
            scores = match_scores(reader, ((pieces, picture) for picture in pictures)).tolist()
            found += [Found(own.id, own.file_name, score) for own, score in zip(pictures, scores, strict=True)]
            advance(len(pictures))
    return Matches(searcher.name, query, len(found), sorted(found, key=lambda own: -own.score)[:top])
