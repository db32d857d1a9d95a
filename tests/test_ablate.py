import csv
import statistics
from pathlib import Path

import pytest
from helpers import lines
from PIL import Image

from vlg.model import loop
from vlg.model.refer.recipes import CONTROLS, TABLE_1


@pytest.fixture
def ablate(vlg, prepared, tiny_bert, monkeypatch):
    monkeypatch.setenv("VLG_WORKDIR", str(prepared))
    settings = f"encoder={tiny_bert}", "steps=3", "graph_width=8", "edge_width=4", "learning_rate=1e-2"
    return lambda *more, how=vlg.json: how("ablate", *(f"--set={setting}" for setting in settings), *more)


def test_with_no_list_it_makes_table_1_and_builds_the_edges_it_lacks(ablate, vlg, prepared, tiny_bert, glove):
    assert "a local folder with --clip-model" in ablate("--clip-model", prepared, how=vlg.error)
    assert not (prepared / "runs").exists()
    study = ablate("--seeds", 1, "--clip-model", tiny_bert)
    assert [row["name"] for row in study["rows"]] == [*TABLE_1, *CONTROLS] and study["baseline"] == "baseline"
    assert study["edge_models"] == [str(glove), str(tiny_bert)]
    assert vlg.json("eval", "--run", study["rows"][-1]["runs"][0])["edge_types"] == ["clip-shuffled"]


def test_figures_follow_from_the_runs_predictions(ablate, vlg):
    study = ablate("baseline", "glove-output-mask", "--seeds", 2, "--split", "val", "--split", "test")
    for split in ("val", "test"):
        means = []
        for row in study["rows"]:
            scores = [vlg.json("eval", "--run", run, "--split", split)["splits"][split] for run in row["runs"]]
            hits = [100 * statistics.mean(line["hit"] for line in lines(score["predictions"])) for score in scores]
            means.append(statistics.mean(hits))
            own = row["splits"][split]
            assert len(set(row["runs"])) == 2 and own["accuracies"] == pytest.approx(hits, abs=0.01)
            assert [own["mean"], own["spread"]] == pytest.approx([means[-1], statistics.stdev(hits)], abs=0.02)
        assert own["difference"] == pytest.approx(means[1] - means[0], abs=0.01)
        assert own["interval"][0] < own["difference"] < own["interval"][1]

    folder = Path(study["folder"])
    last = list(csv.DictReader((folder / "table.csv").read_text().splitlines()))[-1]
    assert (last["recipe"], last["split"], float(last["mean"])) == ("glove-output-mask", "test", own["mean"])
    assert (
        f"| {own['mean']:.2f} ± {own['spread']:.2f} (too few images to trust: 3) | {own['difference']:+.2f} |"
        in (folder / "table.md").read_text()
    )
    assert len(Image.open(folder / "plot.png").getcolors(2**24)) > 10


def test_differences_are_paired_and_names_stay_text(ablate, tmp_path):
    twin = tmp_path / "=1+1|$x^$.yaml"
    twin.write_text("base: baseline\n")
    study = ablate("baseline", twin, "--seeds", 1)
    assert study["rows"][1]["splits"]["val"]["interval"] == [0, 0]
    assert "\n'=1+1|$x^$,val," in Path(study["folder"], "table.csv").read_text()
    assert "| =1+1\\|$x^$ |" in Path(study["folder"], "table.md").read_text()


def test_vary_makes_a_row_per_value_and_a_stopped_study_carries_on(ablate, vlg, monkeypatch):
    options = "baseline", "default", "--seeds", 1, "--vary", "layers=1,2", "--vary", "graph_batch_norm=false,true"
    learn, steps = loop.Learner.learn, []

    def interrupt(*arguments):
        steps.append(arguments[2])
        if len(steps) == 7:
            raise KeyboardInterrupt
        return learn(*arguments)

    monkeypatch.setattr(loop.Learner, "learn", interrupt)
    assert "Stopped" in ablate(*options, how=vlg.error)
    rows = ablate(*options)["rows"]
    assert [row["name"] for row in rows[1:3]] == ["baseline layers=2", "default layers=1 graph_batch_norm=false"]
    assert len({row["parameters"] for row in rows}) == 6 and len(steps) == 6 * 3 + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "seed=1"], "sets the seed itself"),
        (["--seeds", 0], "at least 1"),
        (["--vary", "steps=1,2"], "both set and varied"),
        (["--vary", "layer=1,2"], "Did you mean layers"),
        (["--split", "testA"], "Its splits are"),
        (["--name", "../up"], "cannot name a study"),
        (["nothing"], "no recipe or file"),
    ],
)
def test_mistakes_are_refused_before_any_training(ablate, vlg, prepared, options, message):
    assert message in ablate(*options, how=vlg.error) and not (prepared / "runs").exists()
