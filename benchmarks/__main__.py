"""Run the benchmarks and print Markdown tables. Every ratio compares two measurements of this one run."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from . import ROOT
from .measuring import call, command, precisions, rate, table

WORD_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ENCODERS = {"paper size": "google-bert/bert-base-uncased", "2-layer": "google/bert_uncased_L-2_H-128_A-2"}
STEPS = {  # timed for the plain version, and for vlg
    ("train", "paper size"): (6, 32),
    ("train", "2-layer"): (8, 64),
    ("val", "paper size"): (10, 20),
    ("val", "2-layer"): (40, 40),
}
SMALL, LARGE = 1_500, 140_000  # sentences


class Bench:
    """This process stays small, and does everything in children: they would inherit its peak memory."""

    def __init__(self, data, scratch):
        self.data, self.scratch = data, scratch
        self.word_models = {"clip": WORD_MODEL, "glove": data / "glove/glove.6B.50d.subset.txt"}
        self.precisions = precisions()

    def dataset(self, sentences):
        """RefCOCO's sentences and boxes, cut or repeated; None for all of them once."""
        if sentences is None:
            return self.data / "refer/refcoco"
        folder = self.scratch / f"refcoco-{sentences}"
        if not folder.exists():
            call("inputs.resized_refer", self.data / "refer/refcoco", folder, sentences)
        return folder

    def workspace(self, sentences, store="hdf5"):
        """With cosine edges and 2048 made-up features per region."""
        workdir = self.scratch / f"work-{sentences}-{store}"
        if not workdir.exists():
            command("extract-rois", self.dataset(sentences), "--backbone=none", "--store", store, "--workdir", workdir)
            self.build_edges("clip", workdir)
            call("inputs.add_features", workdir)
        return workdir

    def build_edges(self, type, workdir):
        return command("build-edges", "--type", type, "--model", self.word_models[type], "--workdir", workdir)

    def train(self, workdir, encoder, *settings, recipe="clip-output-mask", precision="fp32"):
        settings = [f"--set={setting}" for setting in (f"encoder={ENCODERS[encoder]}", *settings)]
        options = "--recipe", recipe, "--run", f"{recipe}-{encoder}-{precision}", "--precision", precision
        return command("train", *settings, *options, "--device=cpu", "--workdir", workdir)

    def loops(self):
        columns = "Work", "Encoder", "Plain", "vlg", "Ratio", "At equal precision", "Plain, MB", "vlg, MB"
        row = table("Training and scoring: inner loops, sentences/s", *columns)
        for work, split, shuffled in (
            ("train", "train", True),
            ("score, sentences mixed", "val", True),
            ("score, sentences grouped by image", "val", False),
        ):
            for encoder in ENCODERS:
                job = "models.rate_on_workspace", self.workspace(None), split, shuffled, encoder
                plain_steps, steps = STEPS[split, encoder]
                plain = {precision: call(*job, plain_steps, "plain", precision) for precision in self.precisions}
                for precision in self.precisions:
                    ours, base = call(*job, steps, "vlg", precision), plain["fp32"]
                    ratios = (f"{ours.result / plain[side].result:.1f}x" for side in ("fp32", precision))
                    memory = f"{base.megabytes:,.0f}", f"{ours.megabytes:,.0f}"
                    row(
                        work, encoder, f"{rate(base.result)} fp32", f"{rate(ours.result)} {precision}", *ratios, *memory
                    )

    def commands(self):
        columns = "Command", "Encoder", "Sentences", "Seconds", "Sentences/s", "MB", "Waiting for data"
        row = table("Training and scoring: whole commands", *columns)
        for encoder, recipe, sentences, store in (
            ("paper size", "clip-output-mask", SMALL, "hdf5"),
            ("2-layer", "clip-output-mask", SMALL, "hdf5"),
            ("2-layer", "default", None, "hdf5"),
            ("2-layer", "default", None, "zarr"),
        ):
            workdir, precision = self.workspace(sentences, store), self.precisions[-1]
            trained = self.train(workdir, encoder, "epochs=1", "learning_rate=5e-4", recipe=recipe, precision=precision)
            lines = Path(trained.result["folder"], "metrics.jsonl").read_text().splitlines()
            records = [record for record in map(json.loads, lines) if "loss" in record]
            count, waiting, seconds = (
                sum(r[key] for r in records) for key in ("sentences", "seconds_waiting", "seconds")
            )
            row(f"train {recipe}, {store}, {precision}", encoder, *_cells(count, trained), f"{waiting / seconds:.1%}")
            scored = command("eval", "--precision", precision, "--device=cpu", "--workdir", workdir)
            row(f"eval, {store}, {precision}", encoder, *_cells(scored.result["splits"]["val"]["examples"], scored), "")

    def precision(self):
        """Where bfloat16 is not native it is emulated: slow, but with the same rounding."""
        row = table("Accuracy by precision", "Recipe", "Sentences", "fp32", "bf16")
        workdir = self.workspace(None)
        self.train(
            workdir, "2-layer", "epochs=1", "learning_rate=5e-4", recipe="default", precision=self.precisions[-1]
        )
        scores = [
            command("eval", "--precision", p, "--workdir", workdir).result["splits"]["val"] for p in ("fp32", "bf16")
        ]
        row(
            "default, 2-layer, 1 epoch",
            f"{scores[0]['examples']:,}",
            *(f"{score['accuracy']:.2f}%" for score in scores),
        )

    def edges(self):
        columns = "Type", "Sentences", "Loop over pairs", "Command", "Ratio", "From Python", "Ratio", "MB"
        row = table("build-edges with a warm word cache, sentences/s", *columns)
        for sentences in (SMALL, LARGE):
            workdir = self.scratch / f"edges-{sentences}"
            command("extract-rois", self.dataset(sentences), "--backbone=none", "--workdir", workdir)
            for type, model in self.word_models.items():
                command("embed", "--type", type, "--model", model, "--workdir", workdir)
                plain = call("stages.plain_edges", workdir, type, 400).result
                inner = call("stages.vlg_edges", workdir, type, model).result
                shutil.rmtree(workdir / "edges")
                whole = self.build_edges(type, workdir)
                count = whole.result["built_examples"]
                rates = [
                    cell for ours in (count / whole.seconds, inner) for cell in (rate(ours), f"{ours / plain:,.0f}x")
                ]
                row(type, f"{count:,}", rate(plain), *rates, f"{whole.megabytes:,.0f}")

    def extraction(self):
        columns = "Images", "Timed", "Plain", "vlg", "Ratio", "Plain, MB", "vlg, MB"
        row = table("extract-rois, ResNet-50 at 600 px, images/s", *columns)
        pictures = self.data / "coco/train2017"
        for count in (8, 80):
            folder = self.scratch / f"coco-{count}"
            call("inputs.first_coco_images", self.data / "coco", folder, count)
            plain = call("stages.plain_extraction", folder / "instances.json", pictures)
            for precision in self.precisions:
                inner = call("stages.vlg_extraction", folder / "instances.json", pictures, folder / "a", precision)
                options = "--images", pictures, "--precision", precision, "--device=cpu", "--workdir", folder / "b"
                whole = command("extract-rois", folder / "instances.json", *options)
                for timed, base, ours, measured in (
                    ("network loaded", plain.result, inner.result, inner),
                    ("whole command", count / plain.seconds, count / whole.seconds, whole),
                ):
                    memory = f"{plain.megabytes:,.0f}", f"{measured.megabytes:,.0f}"
                    row(count, timed, f"{rate(base)} fp32", f"{rate(ours)} {precision}", f"{ours / base:.2f}x", *memory)
                shutil.rmtree(folder / "a")

    def scale(self):
        """No features, and a very small model, so that the cost of the data shows and an epoch takes minutes."""
        columns = "Command", "Seconds", "At 10x", "Ratio", "MB", "At 10x", "Ratio", "Rerun, seconds", "At 10x"
        row = table(f"{LARGE:,} sentences, and ten times as many", *columns)
        call("inputs.narrow_encoder", self.scratch / "narrow")
        small = f"encoder={self.scratch / 'narrow'}", "graph_layers=1", "graph_width=8", "edge_width=4", "mask_layers="
        small += "batch_size=256", "epochs=1"
        for name, stage in {
            "extract-rois --backbone none": lambda size, workdir: command(
                "extract-rois", self.dataset(size), "--backbone=none", "--workdir", workdir
            ),
            "embed": lambda _, workdir: command("embed", "--type=clip", "--model", WORD_MODEL, "--workdir", workdir),
            "build-edges": lambda _, workdir: self.build_edges("clip", workdir),
            "train, one epoch": lambda _, workdir: self.train(workdir, "2-layer", *small, recipe="default"),
            "eval": lambda _, workdir: command("eval", "--workdir", workdir),
        }.items():
            runs = [[stage(size, self.scratch / f"scale-{size}") for _ in range(2)] for size in (LARGE, 10 * LARGE)]
            (base, base_again), (tenfold, tenfold_again) = runs
            seconds = f"{base.seconds:.1f}", f"{tenfold.seconds:.1f}", f"{tenfold.seconds / base.seconds:.1f}x"
            memory = f"{base.megabytes:,.0f}", f"{tenfold.megabytes:,.0f}", f"{tenfold.megabytes / base.megabytes:.2f}x"
            row(name, *seconds, *memory, f"{base_again.seconds:.2f}", f"{tenfold_again.seconds:.2f}")


def _cells(count, measured):
    return f"{count:,}", f"{measured.seconds:.1f}", rate(count / measured.seconds), f"{measured.megabytes:,.0f}"


PARTS = "loops", "commands", "precision", "edges", "extraction", "scale"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="holds refer/, coco/ and glove/")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if not (options.data / "refer/refcoco").is_dir():
        parser.error(f"{options.data} has no refer/refcoco; docs/speed.md says what --data must hold")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data.resolve(), Path(scratch))
        for part in options.parts or PARTS:
            getattr(bench, part)()


main()
