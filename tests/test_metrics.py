import itertools
import json
import random

import numpy as np
import pytest

from vlg.model.metrics.answers import nlvr2_scores, normalise, vqa_credit
from vlg.model.metrics.captions import caption_scores, words_of
from vlg.model.metrics.recall import ranks
from vlg.model.oscar.self_critic import Reward


def coco_files(folder, records):
    references = {
        "images": [{"id": number} for number in range(len(records))],
        "annotations": [{"image_id": n, "caption": text} for n, own in enumerate(records) for text in own["captions"]],
    }
    results = [{"image_id": str(number), "caption": own["prediction"]} for number, own in enumerate(records)]
    for name, contents in (("results.json", results), ("references.json", references)):
        (folder / name).write_text(json.dumps(contents), encoding="utf-8-sig")
    return folder / "results.json", folder / "references.json"


@pytest.mark.parametrize("dataset", ["coco", "flickr30k"])
def test_caption_scores_are_those_that_coco_caption_logged(shared, vlg, tmp_path, dataset):
    folder = shared / "oracles/caption-scores"
    records = json.loads((folder / f"{dataset}_generated_captions.json").read_text())
    logged = json.loads((folder / "logged_scores.json").read_text())[dataset]
    ours = vlg.json("score", "--task", "caption", *coco_files(tmp_path, records))
    for name in ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"):
        assert ours[name.lower()] == pytest.approx(100 * logged[name], abs=0.2), name


@pytest.mark.parametrize("seed", range(5))
def test_caption_scores_equal_pycocoevalcaps_on_random_words(seed):
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    generator = random.Random(seed)

    def sentence():
        return " ".join(generator.choices("uvwxyz", k=generator.randint(1, 14)))

    references = {number: [sentence() for _ in range(generator.randint(1, 5))] for number in range(40)}
    captions = {number: [sentence()] for number in references}
    ours = caption_scores([own[0] for own in captions.values()], list(references.values()))
    theirs = [*Bleu().compute_score(references, captions)[0]]
    theirs += [scorer.compute_score(references, captions)[0] for scorer in (Rouge(), Cider())]
    names = "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider"
    assert [ours[name] for name in names] == pytest.approx([100 * score for score in theirs], abs=0.006)


def test_captions_with_no_words_or_with_line_breaks_stay_aligned():
    references = [["a dog runs in the park"], ["a cat sits on a mat"], ["two birds fly over water"]]
    scores = caption_scores(["", "a cat\r\nsits on a mat.", "..."], references)
    assert (scores["rouge_l"], scores["cider"], scores["broken_off"]) == (33.33, 333.33, 66.67)
    assert caption_scores([""], references[:1])["cider"] is None
    assert words_of("A man's T-shirt isn't 3.5 ft, w/ \"U.S.\" on it.") == [
        *("a", "man", "'s", "t-shirt", "is", "n't", "3.5", "ft", "w", "/", "u.s.", "on", "it")
    ]


def test_a_caption_that_breaks_off_earns_less():
    references = [["a man rides a horse with a saddle", "a man rides a horse"], ["two dogs play"], ["a red bus"]]
    captions = ("a man rides a horse", True), ("a man rides a horse with a", True), ("a man rides a horse", False)
    whole, dangling, unended = Reward(references)(captions, [references[0]] * 3)
    assert whole > dangling and whole > unended


def test_vqa_credit_is_the_mean_over_leaving_one_person_out():
    for matches in range(11):
        answers = ["cat"] * matches + ["dog"] * (10 - matches)
        plain = np.mean([min(1, others.count("cat") / 3) for others in itertools.combinations(answers, 9)])
        assert vqa_credit("cat", answers) == pytest.approx(plain)
    assert vqa_credit("Two", ["2"] * 10) == 0
    assert vqa_credit("Two", ["2"] * 9 + ["3"]) == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The T-Shirt.", "t shirt"),
        ("1,000", "1000"),
        ("2.5", "2.5"),
        ("dont", "don't"),
        ("none", "0"),
        ("5:30", "5:30"),
    ],
)
def test_vqa_normalisation(answer, expected):
    assert normalise(answer) == expected


def test_nlvr2_consistency_needs_every_pair_of_a_sentence():
    ids, labels = ["dev-1-0-0", "dev-1-1-0", "dev-1-0-1", "dev-2-0-0"], [{"answers": ["True"]}] * 4
    assert nlvr2_scores(ids, ["true", "False", "True", "True"], labels) == {"accuracy": 75, "consistency": 66.67}


@pytest.mark.parametrize("seed", range(3))
def test_ranks_are_those_of_sorting_and_ties_earn_nothing(seed):
    generator = np.random.default_rng(seed)
    scores, owners = generator.random((30, 7)), np.r_[:7, generator.integers(7, size=23)]
    image_ranks, caption_ranks = ranks(scores, scores, owners)
    assert image_ranks.tolist() == [
        np.argsort(-row).tolist().index(own) for row, own in zip(scores, owners, strict=True)
    ]
    assert caption_ranks.tolist() == [owners[np.argsort(-scores[:, n])].tolist().index(n) for n in range(7)]
    assert ranks(0 * scores, 0 * scores, owners)[0].tolist() == [6] * 30


def test_result_files_that_do_not_fit_are_refused(vlg, tmp_path):
    results, references = coco_files(tmp_path, [{"captions": ["a dog"], "prediction": "a dog"}])
    for contents, message in (
        ([], "no results"),
        ([{"image_id": 9, "caption": "x"}], "no caption for 1"),
        ([{"image_id": 0, "caption": "x"}, {"image_id": "0", "caption": "y"}], "several different"),
        ([{"image_id": 0}], "`caption`"),
    ):
        results.write_text(json.dumps(contents))
        assert message in vlg.error("score", "--task", "caption", results, references)
