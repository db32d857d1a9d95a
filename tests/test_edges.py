import gzip
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import contents, editing, read_refer
from PIL import Image

from vlg.model import Recipe
from vlg.model.data import Data
from vlg.model.lexicon import Lexicon
from vlg.model.pretrained import start_from_bert
from vlg.model.refer.samples import load_shard
from vlg.pipeline import UserError
from vlg.pipeline.tables import Sentences, Words
from vlg.pipeline.vectors import count_strings
from vlg.pipeline.word_models import VECTOR_KINDS, WordModel, glove_vectors, sentence_vectors
from vlg.pipeline.words import split_words, vector_key
from vlg.pipeline.workspace import Workspace

ODD_SENTENCES = ["The LEFTMOST hot-dog, xyzzy", "", "end \x00 café [SEP]"]


@pytest.fixture
def odd_scenes(vlg, own_scenes):
    with editing(own_scenes) as (refs, instances):
        instances["categories"][0]["name"] = "Hot Dog"
        for ref, text in zip(refs, ODD_SENTENCES, strict=False):
            ref["sentences"][0]["sent"] = text
    vlg.json("extract-rois", own_scenes, "--backbone", "none")
    return own_scenes


def data_with(type):
    return Data.for_recipe(Workspace(), Recipe(edge_types=(type,)), None, [])


def samples_with_node_strings(folder, bert, type):
    """What the trainer is fed for each training sentence, beside what each node stands for, worked out afresh."""
    from transformers import AutoTokenizer

    refs, instances = read_refer(folder)
    names = {category["id"]: category["name"].lower() for category in instances["categories"]}
    refs_by_sentence = {str(sentence["sent_id"]): ref for ref in refs for sentence in ref["sentences"]}
    tokenizer, data = AutoTokenizer.from_pretrained(bert, do_lower_case=True), data_with(type)
    words, all_names = count_strings(data.corpus, data.regions)
    lexicon = Lexicon.build(start_from_bert(str(bert)).tokenizer_json, [*words, *all_names], 36)
    [number] = np.flatnonzero(data.counts("train"))
    (table, rows), sentences = load_shard(data, lexicon, number, "train"), data.corpus.shards[number].read(Sentences)
    assert set(ODD_SENTENCES) < set(sentences.texts)
    for row in rows:
        text, image_id = sentences.texts[row], refs_by_sentence[sentences.sentence_ids[row]]["image_id"]
        objects = [names[a["category_id"]] for a in instances["annotations"] if a["image_id"] == image_id]
        sample = table.sample(row)
        assert sample.token_ids.tolist() == tokenizer(text, split_special_tokens=True).input_ids
        tags = [tokenizer(name, add_special_tokens=False).input_ids for name in ["", *objects]]
        assert sample.regions.tag_ids.tolist() == [piece for tag in tags for piece in tag]
        assert sample.regions.tag_lengths.tolist() == list(map(len, tags))
        pieces = [word.lower() for word in split_words(text) for _ in tokenizer.tokenize(word)]
        yield sample, ["CLS", *pieces, "SEP", "", *objects, "END"]


def test_glove_edges_are_differences_of_whole_words_and_whole_names(vlg, odd_scenes, glove, tiny_bert):
    result = vlg.json("build-edges", "--type", "glove", "--model", glove)
    vectors = {word: np.float32(numbers) for word, *numbers in map(str.split, glove.read_text().splitlines())}
    vectors["hot dog"] = vectors["hot-dog"] = (vectors["hot"] + vectors["dog"]) / 2
    for sample, strings in samples_with_node_strings(odd_scenes, tiny_bert, "glove"):
        nodes = [vectors.get(text, np.zeros(4)) for text in strings]
        np.testing.assert_allclose(sample.edges, [[j - i for j in nodes] for i in nodes], atol=1e-6)

    words = [w.lower() for ref in read_refer(odd_scenes)[0] for s in ref["sentences"] for w in split_words(s["sent"])]
    share = 100 * sum(word not in vectors for word in words) / len(words)
    assert result["vectors"]["out_of_vocabulary"] == round(share, 2) > 0
    assert result["vectors"]["unknown_words"][0] == "lowest"


def test_clip_edges_are_cosines_of_whole_words_and_whole_names(vlg, odd_scenes, tiny_clip, tiny_bert):
    from sentence_transformers import SentenceTransformer

    assert vlg.json("build-edges", "--type", "clip", "--model", tiny_clip)["vectors"]["width"] == 8
    clip, vectors = SentenceTransformer(str(tiny_clip)), {}
    for sample, strings in samples_with_node_strings(odd_scenes, tiny_bert, "clip"):
        vectors |= {text: clip.encode(text, normalize_embeddings=True) for text in strings if text not in vectors}
        expected = [[[vectors[i] @ vectors[j]] for j in strings] for i in strings]
        np.testing.assert_allclose(sample.edges, expected, atol=1e-5)
    assert vectors["hot dog"] @ clip.encode("hot", normalize_embeddings=True) < 0.99


def test_clip_image_edges_are_cosines_of_words_and_crops(vlg, odd_scenes, tiny_clip, tiny_bert):
    from sentence_transformers import SentenceTransformer

    vlg.json("build-edges", "--type", "clip-image", "--model", tiny_clip)
    clip, data = SentenceTransformer(str(tiny_clip)), data_with("clip-image")
    [shard] = (shard for shard in data.corpus.shards if "train" in shard.facts["splits"])
    files = [shard.facts["file_names"][image] for image in shard.read(Words).example_images]
    samples = zip(samples_with_node_strings(odd_scenes, tiny_bert, "clip-image"), files, strict=True)
    for (sample, strings), file in islice(samples, 0, None, 60):
        picture, words = Image.open(odd_scenes / "images" / file), strings[: len(sample.token_ids)]
        crops = [picture.resize((224, 224), box=tuple(box)) for box in (sample.regions.boxes * 128).round().tolist()]
        vectors = np.vstack([clip.encode(part, normalize_embeddings=True) for part in (words, crops, ["END"])])
        np.testing.assert_allclose(sample.edges[:, :, 0], vectors @ vectors.T, atol=2e-3)
        assert np.ptp(sample.edges[1, len(words) : -1]) > 1e-2  # the crops differ by more than that tolerance

    vlg.json("train", f"--set=encoder={tiny_bert}", "--set=steps=1", "--set=tags=false", "--set=edge_types=any")
    assert vlg.json("eval")["names"] == "unused"


def test_crops_are_embedded_once_and_only_by_a_model_that_can(vlg, odd_scenes, tiny_clip, monkeypatch):
    options = "build-edges", "--type", "clip-image", "--model"
    assert "reads text alone" in vlg.error(*options, "sentence-transformers/all-MiniLM-L6-v2")
    vlg.json(*options, tiny_clip)
    with editing(odd_scenes) as (refs, _):
        refs[-1]["sentences"][0]["sent"] = "the plugh"
    vlg.json("extract-rois", odd_scenes, "--backbone", "none")
    monkeypatch.delattr("vlg.pipeline.crops.crop_vectors")
    assert vlg.json(*options, tiny_clip)["built_examples"] > 0


def test_shuffled_edges_give_each_string_one_other_strings_vector(vlg, odd_scenes, glove, tiny_bert):
    real, shuffled = {}, {}
    for type, vectors in (("glove", real), ("glove-shuffled", shuffled)):
        vlg.json("build-edges", "--type", type, "--model", glove)
        for sample, strings in samples_with_node_strings(odd_scenes, tiny_bert, type):
            for text, vector in zip(strings, sample.edges[0], strict=True):
                np.testing.assert_array_equal(vectors.setdefault(text, vector), vector)
    assert sum(np.allclose(real[text], shuffled[text]) for text in real) < len(real) / 3
    assert data_with("any").edge_sets[0].settings["type"] == "glove"


def test_clip_embeds_empty_and_overlong_names_and_takes_no_name_for_a_picture(tiny_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat.jpg").write_text("not a picture")
    keys = [vector_key(name) for name in ("", "dog " * 200, "cat.jpg")]
    assert np.isfinite(sentence_vectors(WordModel(str(tiny_clip), "", "cpu"), keys)).all()


def test_the_real_clip_gives_its_published_vectors(shared):
    names = (shared / "oracles/clip/coco_names.txt").read_text().splitlines()
    try:
        vectors = sentence_vectors(WordModel(VECTOR_KINDS["clip"].default_model, "", "cpu"), [f"a {n}" for n in names])
    except UserError as error:
        pytest.skip(str(error))
    expected = np.load(shared / "oracles/clip/coco_names.npy").astype(np.float32)
    assert torch.cosine_similarity(torch.from_numpy(vectors), torch.from_numpy(expected)).min() > 0.999


def test_each_string_is_embedded_once_and_stale_edges_are_refused(vlg, odd_scenes, glove, tiny_bert):
    options = "--type", "glove", "--model", glove
    assert vlg.json("embed", *options)["embedded_strings"] > 20
    first = vlg.json("build-edges", *options)
    assert first["vectors"]["embedded_strings"] == 0 and first["built_examples"] == first["examples"]
    assert vlg.json("build-edges", *options)["built_examples"] == 0

    with editing(odd_scenes) as (refs, _):
        refs[-1]["sentences"][0]["sent"] = "the plugh"
    test_examples = vlg.json("extract-rois", odd_scenes, "--backbone", "none")["splits"]["test"]["examples"]
    assert "is older than the dataset. Run `vlg build-edges" in vlg.error("train", "--set", f"encoder={tiny_bert}")
    again = vlg.json("build-edges", *options)
    assert (again["vectors"]["embedded_strings"], again["built_examples"]) == (1, test_examples)


def test_an_edited_vector_file_is_read_again(vlg, odd_scenes, glove, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(glove.read_text())
    vlg.json("build-edges", "--type", "glove", "--model", path)
    before = contents(tmp_path / "work")
    path.write_text(glove.read_text() + "lowest 1 2 3 4\n")
    assert "lowest" not in vlg.json("build-edges", "--type", "glove", "--model", path)["vectors"]["unknown_words"]
    assert contents(tmp_path / "work")["edges/glove-vectors"] != before["edges/glove-vectors"]


CLEAN = "cat 1 2\n.\u00a0. 9 9\ndog 3 4\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("plain.txt", CLEAN.encode()),
        ("header.txt", f"3 2\n{CLEAN}".encode()),
        ("windows.txt", f"{CLEAN}\n\n".replace("\n", " \r\n").encode("utf-8-sig")),
        ("tabs.txt", CLEAN.replace(" ", "\t").encode()),
        ("packed.txt.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
)
def test_glove_files_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    vectors = glove_vectors(WordModel(str(tmp_path / name), "", "cpu"), ["dog", "cat", "cat dog", "cat eel", "eel"])
    assert vectors.tolist() == [[3, 4], [1, 2], [2, 3], [1, 2], [0, 0]]


@pytest.mark.parametrize("text", ["", "cat 1 2\ndog 3 4 5\n", "dog one two\n", "dog 1 nan\n", "dog,1,2\n"])
def test_bad_glove_files_are_refused(tmp_path, text):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(UserError, match=r"bad\.txt as GloVe vectors"):
        glove_vectors(WordModel(str(tmp_path / "bad.txt"), "", "cpu"), ["dog"])


def test_a_rerun_with_nothing_to_do_loads_no_heavy_library(prepared, scenes, tiny_resnet, tiny_bert, glove, vlg):
    commands = [
        ["extract-rois", scenes, "--backbone", tiny_resnet, "--image-size", 64],
        ["build-edges", "--type", "glove", "--model", glove],
        ["train", "--set", f"encoder={tiny_bert}", "--set", "steps=1"],
        ["eval"],
    ]
    commands = [[*map(str, command), "--workdir", str(prepared)] for command in commands]
    for command in commands:
        vlg.text(*command)
    script = (
        "import sys, vlg.cli\n"
        "assert 'numpy' not in sys.modules\n"
        f"for command in {commands}: vlg.cli.main(command, standalone_mode=False)\n"
        "print({'torch', 'gensim', 'transformers', 'dask', 'h5py', 'zarr', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")
