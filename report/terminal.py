"""Each command's result as plain text."""

from collections.abc import Collection, Sequence
from functools import singledispatch
from os.path import commonpath

from ..model import (
    Ablation,
    Evaluation,
    ImportResult,
    Matches,
    Predictions,
    Replies,
    Scores,
    Status,
    TaskEvaluation,
    TrainingResult,
)
from ..pipeline import EdgesResult, RegionsResult, VectorsResult
from ..pipeline.region_sets import ANNOTATED
from .ablation import cells, conditions
from .explanation import Explanation
from .feature_plot import FeaturePlot
from .page import Report
from .wording import cautions, edges_text, figure_rows, task_cautions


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
    for split, size in result.official_sizes.items():
        lines.append(f"{split} has {result.splits[split].examples:,} sentences, and the official split {size:,}.")
    if rows:
        lines.append(_table([("split", "sentences", "ceiling", "chance"), *rows]))
    elif result.sentences:
        lines.append(
            _table([("split", "sentences"), *((name, f"{count:,}") for name, count in result.sentences.items())])
        )
        lines.append(f"Tasks: {', '.join(result.tasks)}.")
    else:
        lines.append("It has no sentences.")
    return "\n".join(lines)


@describe.register
def _(result: VectorsResult) -> str:
    examples = (
        f" (commonest: {_printable(', '.join(word[:30] for word in result.unknown_words))})"
        if result.unknown_words
        else ""
    )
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
    if result.val_score is not None:
        best = f" Best val {result.metric} {result.val_score:.2f}, at step {result.best_step:,}."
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
            f"{score.exact:.2f}%" if result.boxes == ANNOTATED else "-",
            *(f"{figure:.2f}%" for figure in (score.chance, score.ceiling)),
        )
        for name, score in result.splits.items()
    ]
    return "\n".join(
        [
            f"Run {result.run} on {result.dataset}. Boxes: {result.boxes}. Category names: {result.names}.",
            f"Backbone: {result.backbone}. Edges: {edges_text(result)}.",
            _table([header, *rows]),
            *cautions(result),
            *(f"Predictions: {score.predictions}" for score in result.splits.values()),
        ]
    )


@describe.register
def _(result: TaskEvaluation) -> str:
    files = (("Predictions", "predictions"), ("Result file", "submission"))
    return "\n".join(
        [
            f"Run {result.run}, for {result.task}, on {result.dataset}.",
            f"Boxes: {result.boxes}. Tags: {result.names}. Backbone: {result.backbone}.",
            _table(figure_rows(result.splits)),
            *task_cautions(result),
            *(f"{label}: {score[key]}" for score in result.splits.values() for label, key in files if key in score),
        ]
    )


@describe.register
def _(result: Scores) -> str:
    return _table(figure_rows({result["task"]: result}))


@describe.register
def _(result: Replies) -> str:
    several = len({reply.image for reply in result.predictions}) > 1 or bool(result.unreadable)
    lines = [
        f"{reply.image}: " * several
        + f'"{reply.sentence}": ' * bool(reply.sentence)
        + f"{reply.text} ({reply.score:.2f})"
        for reply in result.predictions
    ]
    return "\n".join(map(_printable, [*lines, *result.unreadable]))


@describe.register
def _(result: Matches) -> str:
    rows = [(str(rank), own.file_name, f"{own.score:.2f}") for rank, own in enumerate(result.matches, start=1)]
    return _table([("", f"of {result.images:,} pictures", "log odds"), *rows], flush_left={1})


@describe.register
def _(result: FeaturePlot) -> str:
    lines = [
        f"{title}: {share:.0f}% of regions lie nearest their own word" for title, share in result.alignment.items()
    ]
    return "\n".join([*lines, f"Drawn in {result.path}"])


@describe.register
def _(result: ImportResult) -> str:
    lines = [f"Imported {result.parameters / 1e6:.2f}M parameters into {result.folder}"]
    if result.dropped:
        lines.append(f"Left out {len(result.dropped):,} tensors that vlg has no use for.")
    if result.untrained:
        lines.append(f"Not in the file, and so untrained: {', '.join(result.untrained)}.")
    return "\n".join([*lines, f"Train on from it with: vlg train --set init={result.run}"])


@describe.register
def _(result: Ablation) -> str:
    files = f"table.md, table.csv and plot.png are in {result.folder}"
    return "\n".join([_printable(conditions(result)), _table(cells(result)), files])


@describe.register
def _(result: Predictions) -> str:
    lines, several = [], len({answer.image for answer in result.predictions}) > 1
    for answer in result.predictions:
        found = "nothing was detected"
        if answer.box:
            corners = ", ".join(f"{value:.0f}" for value in answer.box)
            found = f"{answer.name or 'no name'} at x1, y1, x2, y2 = {corners}, score {answer.score:.2f}"
        lines.append(_printable(f'{f"{answer.image}: " * several}"{answer.phrase}": {found}'))
    if result.saved:
        lines.append(f"Drawn in {commonpath(result.saved)}")
    return "\n".join(lines)


@describe.register
def _(result: Status) -> str:
    sizes = ", ".join(f"{name} {count:,}" for name, count in result.splits.items())
    holds = f"{result.dataset} ({sizes or 'no sentences'})" if result.dataset else "no dataset"
    lines = [_printable(f"{result.workdir} holds {holds}, {_bytes(result.bytes)} in all.")]
    if result.items:
        rows = [(item.kind, item.name, _bytes(item.bytes), item.state, item.detail) for item in result.items]
        lines.append(_table(rows, flush_left={0, 1, 3, 4}))
    return "\n".join([*lines, f"Next: {result.next}"])


@describe.register
def _(result: Report) -> str:
    return f"Report: {result.path}"


@describe.register
def _(result: Explanation) -> str:
    return (
        _printable(f'"{result.phrase}": {result.name or "no name"}, score {result.score:.2f}')
        + f"\nDrawn in {result.path}"
    )


def _bytes(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _work(count: int, unit: str, verb: str) -> str:
    return f"{count:,} {unit.removesuffix('s' * (count == 1))} {verb} now" if count else "all cached"


def printable_lines(text: str) -> str:
    return "\n".join(map(_printable, text.split("\n")))


def _printable(text: str) -> str:
    """Users' words, with control characters shown and not obeyed."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _table(rows: Sequence[Sequence[str]], flush_left: Collection[int] = (0,)) -> str:
    columns = [[_printable(cell) for cell in column] for column in zip(*rows, strict=True)]
    padded = [
        [(cell.ljust if number in flush_left else cell.rjust)(max(map(len, column))) for cell in column]
        for number, column in enumerate(columns)
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
