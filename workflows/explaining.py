"""`explain`: draw what the model does with one example, from the workspace or of the user's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model.data import Data
from ..model.runs import Run
from ..pipeline.corpus import REFER
from ..pipeline.digests import fingerprint
from ..pipeline.errors import UserError
from ..pipeline.files import atomically, out_path
from ..pipeline.pictures import Album
from ..pipeline.progress import log
from ..pipeline.tables import Boxes, Names, Sentences, Targets, Words
from ..pipeline.workspace import Workspace
from ..report.explanation import Explanation, Subject, plot
from ..report.plots import png
from .given import checked_phrases, given_boxes
from .observer import open_image
from .predictor import Predictor
from .reporting import dataset_pictures

if TYPE_CHECKING:
    from PIL.Image import Image

    from ..model.refer.inspection import Inspection


def explain(
    image: str | Path | None = None,
    phrase: str | None = None,
    *,
    example: str | None = None,
    split: str | None = None,
    layer: int | None = None,
    run: str | Path | None = None,
    regions: str | None = None,
    images: str | Path | None = None,
    box: Sequence[str] = (),
    boxes: str | Path | None = None,
    detector: str | Path | None = None,
    out: str | Path | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Explanation:
    """A picture and a phrase, or the sentence whose id is `example`; by default the first of val."""
    workspace = Workspace(workdir)
    found = Run.find(workspace, run)
    found.require_task("`vlg explain`", REFER)
    layers = found.architecture().encoder.layers
    if layer is not None and not 0 <= layer < layers:
        raise UserError(f"--layer must be from 0 to {layers - 1}, not {layer}.")
    out = out_path(out, ".png")
    if image is None:
        subject, seen, sources = _from_workspace(workspace, found, example, split, regions, images, device)
    elif not (phrase and phrase.strip()) or example:
        raise UserError("Give a picture and a phrase, or else --example with a sentence's id.")
    elif out == Path(image).expanduser().resolve():
        raise UserError(f"--out would overwrite the picture {image}. Give another name.")
    else:
        path = Path(image).expanduser()
        given = given_boxes(found, box, boxes, detector, Album(path.parent), [path.name])(path.name)
        picture = open_image(path, given.size if given else ())
        predictor = Predictor(found.folder, detector=detector, device=device, precision=precision)
        scene, pointer = predictor.observer.look(picture, given), predictor.pointer

        from ..model.refer.inspection import inspect

        seen = inspect(pointer.model, pointer.tokenizer, pointer.samples(scene, checked_phrases(phrase))[0])
        subject, sources = _subject(phrase, picture, scene.boxes, scene.names, 0, None), pointer.edges

    name = f"{found.name}-{fingerprint(subject.phrase, subject.boxes.tolist())[:8]}.png"
    path = out or workspace.root / "reports" / name
    edge_sets = [(source["type"], source["width"]) for source in sources]
    with atomically(path) as partial:
        partial.write_bytes(png(plot(subject, seen, edge_sets, layers - 1 if layer is None else layer)))
    best = int(seen.scores.argmax())
    chosen = [round(value, 3) for value in subject.boxes[best].tolist()]
    score = round(float(seen.scores[best]), 4)
    return Explanation(str(path), found.name, subject.phrase, chosen, subject.names[best], score, subject.target)


def _from_workspace(
    workspace: Workspace,
    run: Run,
    example: str | None,
    split: str | None,
    regions: str | None,
    images: str | Path | None,
    device: str,
) -> tuple[Subject, "Inspection", list[dict[str, Any]]]:
    data = Data.for_run(workspace, run, regions)
    number, row, own_split = _find_example(data, example, split)
    corpus, region_shard = data.corpus.shards[number], data.regions.shards[number]

    from ..model.refer.inspection import inspect
    from ..model.refer.samples import lexicon_of, load_shard
    from ..model.weights import load_best
    from ..pipeline.hardware import Hardware

    model, tokenizer = load_best(run).to(Hardware.choose(device).device), run.tokenizer()
    table, _ = load_shard(data, lexicon_of(data, tokenizer, model.architecture), number, own_split)
    image, boxes = corpus.read(Words).example_images[row], region_shard.read(Boxes)
    picture = dataset_pictures(workspace, images)(corpus.facts["file_names"][image], boxes.image_sizes[image].tolist())
    target = [round(value, 3) for value in corpus.read(Targets).target_boxes[row].tolist()]
    subject = _subject(corpus.read(Sentences).texts[row], picture, boxes, region_shard.read(Names), image, target)
    return subject, inspect(model, tokenizer, table.sample(row)), data.sources()["edges"]


def _find_example(data: Data, example: str | None, split: str | None) -> tuple[int, int, str]:
    """Its shard, its row there and its split."""
    if example is None or split:
        data.require(split := split or "val")
    found = []
    for number, shard in enumerate(data.corpus.shards):
        for own in (own for own in shard.facts["splits"] if split in (None, own)):
            ids, rows = shard.read(Sentences).sentence_ids, shard.read(Targets).rows_of(own, shard.facts["splits"])
            found += [(number, int(row), own) for row in rows if example is None or ids[row] == str(example)]
            if example is None:
                return found[0]
    if not found:
        sample = next((key for shard in data.corpus.shards for key in shard.read(Sentences).sentence_ids), "")
        raise UserError(f"No sentence{f' in {split}' if split else ''} has the id {example}. Ids look like {sample!r}.")
    if len(found) > 1:
        log.info("%d sentences have the id %s. This is the first, in %s.", len(found), example, found[0][2])
    return found[0]


def _subject(
    phrase: str, picture: "Image | None", boxes: Boxes, names: Names, image: int, target: list[float] | None
) -> Subject:
    own_names = [names.names[number] for number in names.name_ids[image]]
    return Subject(phrase, picture, boxes.image_sizes[image].tolist(), boxes.boxes[image], own_names, target)
