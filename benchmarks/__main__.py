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
    ("train", "paper size"): (6, 48),
    ("train", "2-layer"): (6, 64),
    ("val", "paper size"): (6, 24),
    ("val", "2-layer"): (10, 48),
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

    def readers(self):
        sizes = SMALL, LARGE // 4
        row = table(
            "extract-rois with no network, seconds and MB", "Layout", *(f"{size:,} sentences" for size in sizes)
        )
        layouts = [
            call("layouts.write_layouts", self.dataset(size), self.scratch / f"as-{size}").result for size in sizes
        ]
        for name in layouts[0]:
            runs = (
                command("extract-rois", *own[name], "--workdir", tempfile.mkdtemp(dir=self.scratch)) for own in layouts
            )
            row(name, *(f"{run.seconds:.1f} s, {run.megabytes:,.0f} MB" for run in runs))

    def using(self):
        row = table("Using a run of the paper's size", "Work", "Time", "MB")
        workdir, picture = self.scratch / "using", min((self.data / "coco/train2017").iterdir())
        command("extract-rois", self.dataset(SMALL), "--backbone=none", "--workdir", workdir)
        self.build_edges("clip", workdir)
        self.train(workdir, "paper size", "steps=1", precision=self.precisions[-1])
        for words in (["status"], ["eval"], ["report"], ["explain"], ["predict", picture, "the man on the left"]):
            done = command(*words, "--workdir", workdir)
            row(f"vlg {words[0]}", f"{done.seconds:.1f} s", f"{done.megabytes:,.0f}")
        for precision in self.precisions:
            done = call("using.phrase_milliseconds", workdir, picture, precision)
            times = "{:,.0f} ms, then {:.0f} ms".format(*done.result)
            row(f"Predictor, {precision}: a first phrase, then another", times, f"{done.megabytes:,.0f}")

    def oscar(self):
        row = table("OSCAR at base size, per second", "Work", "Plain fp32", *(f"vlg {own}" for own in self.precisions))
        for task, work in (
            ("pretrain", "pre-training, pairs"),
            ("retrieval", "scoring, pairs"),
            ("caption", "beam-5, images"),
        ):
            plain = call("oscar.plain_rate", task).result
            rates = (call("oscar.vlg_rate", task, precision).result for precision in self.precisions)
            row(work, rate(plain), *(f"{rate(ours)} ({ours / plain:.1f}x)" for ours in rates))
        captions = self.data.parent / "oracles/caption-scores/coco_generated_captions.json"
        ours, theirs = call("oscar.scoring_seconds", captions).result
        table("Scoring 5,000 captions, seconds", "pycocoevalcap", "vlg", "Ratio")(
            f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}x"
        )

    def store(self):
        row = table("Pre-training a very small model for an epoch", "Sentences", "Features, MB", "Seconds", "Peak MB")
        call("inputs.narrow_encoder", self.scratch / "narrow")
        for images in (2_560, 25_600):
            data, workdir = self.scratch / f"captions-{images}", self.scratch / f"store-{images}"
            call("inputs.made_up_captions", data, images)
            command("extract-rois", data, "--backbone=none", "--workdir", workdir)
            call("inputs.add_features", workdir)
            settings = f"--set=encoder={self.scratch / 'narrow'}", "--set=epochs=1", "--set=batch_size=128"
            done = command("train", "--task=pretrain", *settings, "--device=cpu", "--workdir", workdir)
            stored = sum(file.stat().st_size for file in workdir.glob("regions/*/*.h5")) / 2**20
            row(f"{images:,}", f"{stored:,.0f}", f"{done.seconds:.1f}", f"{done.megabytes:,.0f}")


def _cells(count, measured):
    return f"{count:,}", f"{measured.seconds:.1f}", rate(count / measured.seconds), f"{measured.megabytes:,.0f}"


PARTS = "loops", "commands", "precision", "edges", "extraction", "scale", "readers", "using", "oscar", "store"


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
