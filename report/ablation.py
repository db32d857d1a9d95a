"""An ablation as a table, a spreadsheet and a plot."""

import csv
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..model import Ablation
from ..model.refer.comparison import RowScore
from ..pipeline.files import atomically, write_text
from .plots import ACCENT, MUTED, figure, png
from .wording import FEW_IMAGES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHOD = (
    "Accuracy is the mean ± the sample standard deviation over seeds. A difference is paired by sentence, and its 95% "
    "interval resamples images, not seeds. Each run's epoch was chosen on val."
)


def write_ablation(study: Ablation) -> None:
    folder = Path(study.folder)
    write_text(folder / "table.md", markdown(study))
    write_text(folder / "table.csv", spreadsheet(study))
    with atomically(folder / "plot.png") as partial:
        partial.write_bytes(png(plot(study)))


def conditions(study: Ablation) -> str:
    facts = {
        "Dataset": study.dataset,
        "Boxes": study.boxes + ", a detector trained on COCO" * study.detector_trained_on_coco,
        "Backbone": study.backbone,
        "Edge models": ", ".join(study.edge_models) or "none",
        "Seeds": len(study.seeds),
        "Settings": " ".join(f"{key}={value}" for key, value in study.settings.items()) or "the recipes' own",
    }
    return " ".join(f"{name}: {value}." for name, value in facts.items())


def cells(study: Ablation) -> list[list[str]]:
    """The table's header and rows."""
    header = ["Recipe", "Parameters", "Minutes"]
    header += [name for split in study.rows[0].splits for name in (split, "Difference", "95% interval")]
    return [header] + [
        [row.name, f"{row.parameters / 1e6:.2f}M", f"{row.minutes:.1f}"]
        + [cell for score in row.splits.values() for cell in _score_cells(score)]
        for row in study.rows
    ]


def _score_cells(score: RowScore) -> list[str]:
    accuracy = f"{score.mean:.2f}" + ("" if score.spread is None else f" ± {score.spread:.2f}")
    if score.images_trained_on:
        accuracy += f" (trained on {score.images_trained_on:,} of its images)"
    if score.images < FEW_IMAGES:
        accuracy += f" (too few images to trust: {score.images})"
    if score.interval is None:
        return [accuracy, "", ""]
    return [accuracy, f"{score.difference:+.2f}", "{:+.2f} to {:+.2f}".format(*score.interval)]


def markdown(study: Ablation) -> str:
    def literal(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]&~])", r"\\\1", " ".join(text.split()))

    header, *rows = ([literal(cell) for cell in row] for row in cells(study))
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{literal(conditions(study))}\n\n{table}\n\n{METHOD}\n"


def spreadsheet(study: Ablation) -> str:
    """A line per recipe and split."""
    records = [
        {
            "recipe": row.name,
            "split": split,
            "parameters": row.parameters,
            "minutes": row.minutes,
            "seeds": len(score.accuracies),
            "mean": score.mean,
            "spread": score.spread,
            "difference": score.difference,
            "interval_low": score.interval and score.interval[0],
            "interval_high": score.interval and score.interval[1],
            "accuracies": " ".join(map(str, score.accuracies)),
            "images_trained_on": score.images_trained_on,
            "dataset": study.dataset,
            "boxes": study.boxes,
            "backbone": study.backbone,
            "edge_models": " ".join(study.edge_models),
        }
        for row in study.rows
        for split, score in row.splits.items()
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([list(records[0]), *([_not_a_formula(value) for value in record.values()] for record in records)])
    return text.getvalue()


def _not_a_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def plot(study: Ablation) -> "Figure":
    """Per split: each seed's accuracy, and beside it the difference from the baseline."""
    splits, places = list(study.rows[0].splits), range(len(study.rows))
    drawing = figure(9, len(splits) * (1.1 + 0.32 * len(study.rows)))
    grid = drawing.subplots(len(splits), 2, sharey=True, squeeze=False)
    for split, (accuracy, difference) in zip(splits, grid, strict=True):
        for place, score in enumerate(row.splits[split] for row in study.rows):
            accuracy.plot(score.accuracies, [place] * len(score.accuracies), "o", color=MUTED, markersize=4)
            accuracy.plot(score.mean, place, "|", color=ACCENT, markersize=14, markeredgewidth=2)
            if score.interval:
                difference.plot(score.interval, [place, place], color=ACCENT)
                difference.plot(score.difference, place, "o", color=ACCENT)
        difference.axvline(0, color=MUTED)
        accuracy.set_yticks(places, [row.name for row in study.rows], parse_math=False)
        accuracy.set_ylim(len(places) - 0.5, -0.5)
        accuracy.set_xlabel(f"{split} accuracy, %: each seed, and their mean", parse_math=False)
        difference.set_xlabel("Points over the first row, with 95% interval")
    return drawing
