"""Each command's result as plain text."""

from collections.abc import Sequence
from functools import singledispatch

from ..model import Ablation, Evaluation, ImportResult, TrainingResult
from ..pipeline import EdgesResult, RegionsResult, VectorsResult
from .ablation import cells, conditions


@singledispatch
def describe(result: object) -> str:
    raise TypeError(f"No description for {type(result).__name__}")


@describe.register
def _(result: RegionsResult) -> str:
    features = f"{result.feature_width:,} features each" if result.feature_width else "no features"
    lines = [
        f"Regions {result.name} of {result.dataset}: {result.regions:,} regions on {result.images:,} images, "
        f"{features} ({_work(result.extracted_images, 'images', 'extracted')})."
    ]
    if result.untidy:
        lines.append(f"Untidy data: {'; '.join(f'{kind}: {count:,}' for kind, count in result.untidy.items())}.")
    rows = [(name, f"{s.examples:,}", f"{s.ceiling:.2f}%", f"{s.chance:.2f}%") for name, s in result.splits.items()]
    lines.append(_table([("split", "sentences", "ceiling", "chance"), *rows]) if rows else "It has no sentences.")
    return "\n".join(lines)


@describe.register
def _(result: VectorsResult) -> str:
    examples = f" (commonest: {_printable(', '.join(result.unknown_words))})" if result.unknown_words else ""
    lines = [
        f"Vectors from {result.model}: {result.strings:,} strings, {result.width} wide "
        f"({_work(result.embedded_strings, 'strings', 'embedded')}).",
        f"Out of vocabulary: {result.out_of_vocabulary:.2f}% of words{examples}.",
    ]
    if result.unknown_names:
        lines.append(f"Category names with no vector: {_printable(', '.join(result.unknown_names))}.")
    return "\n".join(lines)


@describe.register
def _(result: EdgesResult) -> str:
    work = _work(result.built_examples, "sentences", "built")
    vectors = f"{describe(result.vectors)}\n" if result.vectors else ""
    return f"{vectors}Edges {result.name}: {result.examples:,} sentences ({work})."


@describe.register
def _(result: TrainingResult) -> str:
    best = ""
    if result.val_accuracy is not None:
        best = f" Best val accuracy {result.val_accuracy:.2f}%, at step {result.best_step:,}."
    if result.val_images_trained_on:
        best += f" It is not a held-out score: {result.val_images_trained_on:,} val images were trained on."
    return f"Run {result.run}: {result.steps:,} steps in {result.seconds:,.0f} s.{best}\nSaved in {result.folder}"


@describe.register
def _(result: Evaluation) -> str:
    header = "split", "sentences", "IoU >= 0.5", "95% interval", "exact box", "chance", "ceiling"
    rows = [
        (
            name,
            f"{score.examples:,}",
            f"{score.accuracy:.2f}%",
            "{:.1f} to {:.1f}".format(*score.interval),
            *(f"{figure:.2f}%" for figure in (score.exact, score.chance, score.ceiling)),
        )
        for name, score in result.splits.items()
    ]
    return "\n".join(
        [
            f"Run {result.run} on {result.dataset}. Boxes: {result.boxes}. Category names: {result.names}.",
            f"Backbone: {result.backbone}. Edges: {_edges(result.edge_types, result.edge_models)}.",
            _table([header, *rows]),
            *(
                f"NOT HELD OUT: the run or its ancestors trained on {score.images_trained_on:,} of the "
                f"{score.images:,} images in {name}."
                for name, score in result.splits.items()
                if score.images_trained_on
            ),
            *(f"Predictions: {score.predictions}" for score in result.splits.values()),
        ]
    )


@describe.register
def _(result: ImportResult) -> str:
    lines = [f"Imported {result.parameters / 1e6:.2f}M parameters into {result.folder}"]
    if result.dropped:
        lines.append(f"Left out {len(result.dropped):,} tensors of the CNN and the pre-training heads.")
    if result.untrained:
        lines.append(f"Not in the file, and so untrained: {', '.join(result.untrained)}.")
    return "\n".join([*lines, f"Train on from it with: vlg train --set init={result.run}"])


@describe.register
def _(result: Ablation) -> str:
    files = f"table.md, table.csv and plot.png are in {result.folder}"
    return "\n".join([_printable(conditions(result)), _table(cells(result)), files])


def _edges(types: list[str], models: list[str]) -> str:
    return (", ".join(types) or "none") + (f" (from {', '.join(dict.fromkeys(models))})" if models else "")


def _work(count: int, unit: str, verb: str) -> str:
    return f"{count:,} {unit.removesuffix('s' * (count == 1))} {verb} now" if count else "all cached"


def _printable(text: str) -> str:
    """Users' words, with control characters shown and not obeyed."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The first column flush left, the others flush right."""
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
