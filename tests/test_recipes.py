import pytest
import yaml

from vlg.model import RECIPES
from vlg.model.loop import learning_rate
from vlg.model.refer.recipes import Recipe, load_recipe
from vlg.pipeline import UserError


def test_settings_are_read_by_type():
    settings = {
        "learning_rate": "5e-4",
        "layers": "none",
        "tags": "False",
        "mask_layers": "0, 2",
        "graph": "none",
        "epochs": 3,
    }
    expected = Recipe(learning_rate=5e-4, layers=None, tags=False, mask_layers=(0, 2), graph="none", epochs=3)
    assert load_recipe("default", settings) == ("default", expected)


@pytest.mark.parametrize("name", RECIPES)
def test_a_saved_recipe_reads_back_whole(tmp_path, name):
    (tmp_path / "saved.yaml").write_text(yaml.safe_dump(RECIPES[name].as_dict()))
    assert load_recipe(tmp_path / "saved.yaml", {}) == ("saved", RECIPES[name])


def test_a_file_builds_on_a_named_recipe(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        "base: baseline\r\n\r\nlearning_rate: 1e-4\r\nepochs: 2\r\n".encode("utf-8-sig")
    )
    recipe = load_recipe(tmp_path / "mine.yaml", {"epochs": "5"})[1]
    assert (recipe.graph, recipe.learning_rate, recipe.epochs) == ("none", 1e-4, 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"epochs": "2.5"}, "epochs must be a whole number"),
        ({"epochs": 0}, "at least 1"),
        ({"learning_rate": "nan"}, "above 0"),
        ({"loss": "hinge"}, "softmax or bce"),
        ({"encoder": "./no/such/folder"}, "does not exist"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        load_recipe("default", settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\n\tepochs: 2\n", "line 2"), ("seed: 1\nseed: 2\n", "sets seed more than once"), ("", "no keys")],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "bad.yaml", {})


def test_the_rate_rises_to_its_stated_peak_and_falls():
    recipe = Recipe(learning_rate=6, warmup=0.3)
    assert [learning_rate(recipe, step, 9) for step in range(9)] == pytest.approx([2, 4, 6, 6, 5, 4, 3, 2, 1])
    assert learning_rate(recipe, 0, 1) == 6
