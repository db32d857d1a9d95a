"""The `vlg` command. Each command parses its options, calls one function and prints the result."""

import atexit
import functools
import gc
import io
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any

import click


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from .report.terminal import printable_lines

        print(printable_lines(record.getMessage()), file=sys.stderr)  # a progress bar swaps in its own stderr


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="vlg")
def main() -> None:
    """Teach a model to point at the object that a phrase describes, or to caption, find and answer about pictures.

    \b
    The steps, in order:
      vlg extract-rois DATA
      vlg build-edges --type clip    (only for pointing)
      vlg train
      vlg eval
      vlg predict PHOTO "the dog on the left"
    """


def _in_workdir(message: str, workdir: str | None) -> str:
    """Make the commands that a message suggests act on the workspace that the user named."""
    option = f" --workdir {shlex.quote(workdir)}" if workdir else ""
    return re.sub(r"(?<=Run `)vlg [^`]*", lambda command: command[0] + option, message)


def command(name: str, workdir: str = "artifacts, or $VLG_WORKDIR") -> Callable[[Callable[..., Any]], click.Command]:
    """Add the options that every command has, and print the function's result or the user's mistake."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            gc.set_threshold(50_000)  # importing torch makes objects by the million, and each sweep visits them all

            atexit.register(gc.freeze)  # nor need they be swept on the way out
            import dataclasses
            import json

            from .model.ranks import Ranks
            from .pipeline import UserError
            from .report.terminal import describe, printable_lines

            leads = Ranks.from_environment().leads
            if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot hold every phrase's letters
                sys.stdout.reconfigure(errors="backslashreplace")
            log = logging.getLogger("vlg")
            log.handlers, log.propagate = [_Stderr()], False
            log.setLevel(logging.INFO if leads else logging.WARNING)
            os.environ.setdefault("HF_HUB_VERBOSITY", "error")
            logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
            try:
                # An option that was not given leaves the function's own default in force.
                result = function(**{key: value for key, value in options.items() if value not in (None, ())})
            except (UserError, OSError) as error:
                raise click.ClickException(printable_lines(_in_workdir(str(error), options["workdir"]))) from None
            except MemoryError:
                raise click.ClickException("Out of memory. Free some, or lower batch_size or --shard-size.") from None
            except KeyboardInterrupt:
                click.echo("\nStopped. The same command carries on from what was last saved.", err=True)
                sys.exit(130)
            if leads and result is not None:
                click.echo(
                    json.dumps(result, default=dataclasses.asdict) if as_json else printable_lines(describe(result))
                )

        made = main.command(name)(run)
        made.params += [
            click.Option(["--workdir"], metavar="DIR", help=f"The workspace.  [default: {workdir}]"),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."),
        ]
        return made

    return decorate


device = click.option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
precision = click.option(
    "--precision", type=click.Choice(["auto", "fp32", "bf16"]), help="[default: auto, which is bf16 where it is native]"
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run the shards on this Dask scheduler's workers.")
regions = click.option("--regions", metavar="NAME", help="The region set, if the workspace has several.")
workers = click.option(
    "--workers", type=click.IntRange(min=0), metavar="N", help="Loader processes.  [default: 0 on a CPU, 4 on a GPU]"
)
detector = click.option(
    "--detector", metavar="NAME", help="A transformers detector.  [default: facebook/detr-resnet-50]"
)
trained_run = click.option("--run", metavar="NAME|PATH", help="Or a name on the hub.  [default: the run last trained]")
known_images = click.option(
    "--images", metavar="DIR|ZIP", help="The pictures.  [default: where extract-rois found them]"
)
box = click.option(
    "--box", metavar="X1,Y1,X2,Y2[,NAME]", multiple=True, help="A candidate, in pixels. Repeat it for each."
)
boxes = click.option(
    "--boxes", metavar="FILE", help="A dataset or a file of detections that has the picture's candidates."
)
splits = click.option("--split", "splits", metavar="NAME", multiple=True, help="Repeat it for several.  [default: val]")
exclude_images = click.option(
    "--exclude-images", metavar="DATA:SPLIT", multiple=True, help="Train on none of that split's images. Repeatable."
)
TASKS = "refer", "pretrain", "retrieval", "vqa", "gqa", "nlvr2", "caption"
beams = click.option("--beams", type=int, metavar="N", help="For captions. 1 is greedy.  [default: 5]")
shortlist = click.option(
    "--shortlist", type=int, metavar="N", help="For retrieval: rerank N per query.  [default: all pairs]"
)
sample = click.option("--sample", is_flag=True, help="Draw each word of a caption at random.")
constrained = click.option("--constrained", is_flag=True, help="Make detected names appear in each caption.")
metrics = click.option(
    "--metric", "metrics", type=click.Choice(["meteor", "spice"]), multiple=True, help="Add a score that needs Java."
)
word_model = click.option(
    "--model",
    metavar="NAME|PATH",
    help="A sentence-transformers model, or a file of GloVe vectors.  [default: CLIP ViT-B/32, or GloVe 6B 50-d]",
)
word_precision = click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "bf16"]),
    expose_value=False,
    help="Has no effect here: words are always embedded in fp32.",
)


@command("extract-rois")
@click.argument("data")
@click.option("--images", metavar="DIR|ZIP", help="The pictures, if they are not in a usual place near DATA.")
@click.option("--backbone", metavar="NAME|none", help="A timm or transformers model.  [default: timm/resnet50.a1_in1k]")
@click.option("--image-size", type=int, metavar="PX", help="Scale each picture's short side to this.  [default: 600]")
@click.option(
    "--boxes",
    metavar="annotated|detect|FILE",
    help="The candidates. FILE is COCO results or MAttNet detections.  [default: annotated, if all objects are]",
)
@detector
@click.option(
    "--detector-size", type=int, metavar="PX", help="The short side for detecting.  [default: the detector's]"
)
@click.option("--min-score", type=float, metavar="0..1", help="Keep detections at least this sure.  [default: 0.5]")
@click.option("--features", metavar="TSV", multiple=True, help="Ready-made boxes and features, in place of extracting.")
@click.option("--extractor", metavar="NAME", help="What made --features. Runs accept other files of the same NAME.")
@click.option("--instances", metavar="FILE", help="COCO's instances, for data with no boxes, if not near DATA.")
@click.option("--split-by", metavar="unc|umd|...", help="REFER's split scheme, if DATA has several.")
@click.option("--store", metavar="hdf5|zarr|URL", help="A URL such as s3://bucket/prefix means Zarr.  [default: hdf5]")
@click.option(
    "--shard-size", type=click.IntRange(min=1), metavar="N", help="The most images per shard.  [default: 256]"
)
@device
@precision
@scheduler
def extract_rois(**options: Any) -> object:
    """Read a dataset, and cache features for its boxes.

    DATA is a table of image, phrase and box (CSV, TSV or JSON Lines); RefCOCO, RefCOCO+ or RefCOCOg as a REFER folder,
    MDETR's JSON or Hugging Face parquet; or the folder or a file of COCO, nocaps, Karpathy's splits, Flickr8k,
    Flickr30k, VQA v2, GQA or NLVR2. A folder may be zipped.
    """
    from .pipeline import extract_rois

    return extract_rois(**options)


@command("embed")
@click.option("--type", type=click.Choice(["clip", "glove"]), required=True, help="The kind of vector.")
@word_model
@regions
@device
@word_precision
@scheduler
def embed(**options: Any) -> object:
    """Cache a vector for each word and category name.

    build-edges does this itself when it must.
    """
    from .pipeline import embed

    return embed(**options)


@command("build-edges")
@click.option("--type", metavar="TYPE", required=True, help="One of those above.")
@word_model
@regions
@known_images
@device
@word_precision
@scheduler
def build_edges(**options: Any) -> object:
    """Cache the edges between words and regions.

    \b
    clip        cosines between words and the regions' names
    glove       differences between their GloVe vectors
    clip-image  cosines between words and the regions' own pixels
    spatial     overlap, distance, relative place and size, and rank among boxes of one kind
    clip-shuffled, glove-shuffled   controls, in which each word has another's vector
    """
    from .pipeline import build_edges

    return build_edges(**options)


def _key_values(_context: click.Context, _option: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise click.BadParameter(f"{setting!r} is not KEY=VALUE.")
    return {key.strip(): value for key, _, value in (setting.partition("=") for setting in settings)}


def _key_lists(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> dict[str, list[str]]:
    lists = _key_values(context, option, settings)
    return {key: [value.strip() for value in values.split(",")] for key, values in lists.items()}


settings = click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, callback=_key_values, help="Change a recipe key."
)


@command("train")
@click.option("--task", metavar="TASK", help=f"{', '.join(TASKS)}.  [default: the data's usual one]")
@click.option("--recipe", metavar="NAME|FILE", help="default, baseline, clip-output-mask, ..., or a YAML file.")
@settings
@click.option("--run", metavar="NAME", help="[default: a name that follows from the recipe and the data]")
@regions
@click.option("--edges", metavar="NAME", multiple=True, help="The edge set, if several fit. Repeat it to combine sets.")
@click.option("--also", metavar="WORKDIR", multiple=True, help="Pre-train on that workspace's data too. Repeatable.")
@exclude_images
@device
@precision
@workers
@click.option("--checkpoint-every", type=click.FloatRange(min=0), metavar="SECONDS", help="[default: 300]")
def train(**options: Any) -> object:
    """Train a model, or carry on training it."""
    from .model import train

    return train(**options)


@command("eval")
@trained_run
@splits
@regions
@beams
@sample
@constrained
@metrics
@shortlist
@device
@precision
@workers
def evaluate(**options: Any) -> object:
    """Score a run, and save its predictions."""
    from .model import evaluate

    return evaluate(**options)


@command("score")
@click.argument("predictions")
@click.argument("references")
@click.option("--task", type=click.Choice(TASKS[2:]), required=True)
@metrics
def score(workdir: str | None = None, **options: Any) -> object:
    """Score any system's result file.

    PREDICTIONS is in the benchmark's submission format, and REFERENCES is its file of annotations.
    """
    from .model import score

    return score(**options)


@command("search")
@click.argument("query")
@click.option("--top", type=int, metavar="N", help="How many to list.  [default: 10]")
@trained_run
@regions
@device
@precision
def search(**options: Any) -> object:
    """Rank the workspace's pictures for a sentence, with a retrieval run."""
    from .workflows import search

    return search(**options)


@command("plot-features")
@click.option("--run", "runs", metavar="NAME|PATH", multiple=True, help="Repeatable.  [default: the run last trained]")
@click.option("--split", metavar="NAME", help="[default: val]")
@click.option("--out", metavar="FILE.png", help="[default: in the workspace]")
@regions
@device
@precision
def plot_features(**options: Any) -> object:
    """Draw an OSCAR run's word and region features, with and without tags."""
    from .workflows import plot_features

    return plot_features(**options)


@command("ablate")
@click.argument("recipes", nargs=-1, metavar="[RECIPE]...")
@click.option("--recipe", "more", metavar="NAME|FILE", multiple=True, help="The same as an argument.")
@settings
@click.option(
    "--vary", metavar="KEY=A,B,...", multiple=True, callback=_key_lists, help="Make a row for each of the values."
)
@click.option("--seeds", type=int, metavar="N", help="Train each row with this many seeds.  [default: 3]")
@splits
@click.option("--name", metavar="NAME", help="The study's folder in ablations/.  [default: one that follows from it]")
@regions
@click.option("--clip-model", metavar="NAME|PATH", help="[default: that of the workspace's edges, else CLIP ViT-B/32]")
@click.option("--glove-model", metavar="PATH", help="[default: that of the workspace's edges, else GloVe 6B 50-d]")
@exclude_images
@device
@precision
def ablate(recipes: tuple[str, ...] = (), more: tuple[str, ...] = (), **options: Any) -> object:
    """Train and score recipes over several seeds, and compare them.

    The first RECIPE is the baseline. With none, the rows are the paper's Table 1 and two controls. Repeat the command
    to carry on where it stopped.
    """
    from .workflows import ablate

    return ablate([*recipes, *more], **options)


@command("predict")
@click.argument("image")
@click.argument("phrases", nargs=-1, metavar="[PHRASE]...")
@click.option("--phrases", "phrases_file", metavar="FILE", help="A text file with a phrase on each line.")
@click.option("--save", metavar="FILE|DIR", help="For pointing: draw the boxes there. For a table, a folder.")
@trained_run
@box
@boxes
@detector
@click.option("--images", metavar="DIR|ZIP", help="A table's pictures, if they are not beside it.")
@click.option("--second-image", metavar="FILE", help="For NLVR2: the picture on the right.")
@click.option("--include", metavar="WORDS", multiple=True, help="What a caption must say. Repeatable.")
@beams
@sample
@constrained
@device
@precision
def predict(**options: Any) -> object:
    """Point at what phrases describe in a photograph, answer questions about it, or caption it.

    The run decides which. IMAGE is a picture. For pointing it may be a table (CSV, TSV or JSON Lines) with the columns
    image and phrase, and for the other tasks a folder. Boxes are detected unless they are given.
    """
    from .workflows import predict

    return predict(**options)


@command("serve")
@trained_run
@detector
@click.option("--host", metavar="ADDRESS", help="[default: 127.0.0.1, which only this machine can reach]")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="[default: the first free one from 7860]")
@device
@precision
def serve(**options: Any) -> None:
    """Serve a page on which to try photographs and phrases."""
    from .workflows import serve

    serve(**options)


@command("status")
def status(**options: Any) -> object:
    """Say what the workspace holds, what is stale, and what comes next."""
    from .model import status

    return status(**options)


@command("report")
@trained_run
@click.option("--ablation", metavar="NAME", help="Report on that study, and not on a run.")
@splits
@click.option("--out", metavar="FILE.html", help="[default: in the workspace]")
@regions
@known_images
@beams
@constrained
@shortlist
@device
@precision
def report(**options: Any) -> object:
    """Write one HTML page with curves, scores, hits and misses."""
    from .workflows import report

    return report(**options)


@command("explain")
@click.argument("image", required=False)
@click.argument("phrase", required=False)
@click.option("--example", metavar="ID", help="A sentence's id, as the report shows it.  [default: the split's first]")
@click.option("--split", metavar="NAME", help="[default: val]")
@click.option("--layer", type=int, metavar="N", help="Whose attention to show, from 0.  [default: the last]")
@click.option("--out", metavar="FILE.png", help="[default: in the workspace]")
@trained_run
@regions
@known_images
@box
@boxes
@detector
@device
@precision
def explain(**options: Any) -> object:
    """Draw one example's edges, edge mask and attention.

    The example is a sentence in the workspace, or a picture and a phrase of your own.
    """
    from .workflows import explain

    return explain(**options)


@command("import-checkpoint")
@click.argument("checkpoint")
@click.option("--config", metavar="FILE", help="The YAML it was trained with.  [default: the one beside it]")
@click.option("--tokenizer", metavar="NAME|DIR", help="[default: the vocab.txt beside it, else bert-base-uncased]")
@click.option("--task", type=click.Choice(TASKS[1:]), help="For OSCAR.  [default: the one in its config.json]")
@click.option("--answers", metavar="FILE", help="For VQA and GQA: the authors' label2ans pickle, JSON or a text file.")
@click.option("--run", metavar="NAME", help="[default: the file's name]")
def import_checkpoint(**options: Any) -> object:
    """Import a VL-BERT or VL-BERT-Graph .model file, or an OSCAR or VinVL folder."""
    from .model import import_checkpoint

    return import_checkpoint(**options)


@command("demo", workdir="vlg-demo or vlg-demo-TASK, or $VLG_WORKDIR")
@click.option("--task", type=click.Choice(TASKS), help="[default: refer]")
@device
@precision
def demo(**options: Any) -> object:
    """Draw a small dataset, then train and score on it."""
    from .workflows import demo

    return demo(**options)


if __name__ == "__main__":  # for `torchrun -m vlg.cli`
    main()
