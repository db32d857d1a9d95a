"""The packed model against the plain one, the authors' sizes and transformers' BERT."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from made_up import BERT_BASE_6, TINY, random_model, random_samples
from plain import pad, plain_copy, plain_loss, plain_names, worst_gradient_error

from vlg.model import RECIPES
from vlg.model.layers.dropout import Dropout
from vlg.model.layers.packing import Rectangles
from vlg.model.pretrained import start_from_bert
from vlg.model.refer import pair_ops
from vlg.model.refer.batch import collate
from vlg.model.refer.session import new_model
from vlg.model.tasks.refer import LOSSES, choose

VARIANTS = RECIPES | {
    "gated": replace(RECIPES["default"], graph_update="gated"),
    "gated, output, no mask": replace(RECIPES["default"], graph_update="gated", graph="output", mask_layers=()),
    "gated, batch norm": replace(RECIPES["default"], graph_update="gated", graph_batch_norm=True),
    "batch norm, late mask": replace(RECIPES["clip-output-mask"], graph_batch_norm=True, mask_layers=(2,)),
}


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize(("seed", "feature_width"), [(0, 6), (1, 0)])
def test_outputs_and_gradients_match_the_plain_model(name, seed, feature_width, monkeypatch):
    monkeypatch.setattr(pair_ops, "VALUES_PER_THREAD", 2**13)  # several slices, of several blocks
    monkeypatch.setattr(pair_ops, "BLOCK_ROWS", 16)
    recipe = replace(VARIANTS[name], dropout=0.0, box_jitter=0.0)
    model = random_model(recipe, TINY, feature_width, edge_channels=5 if "glove" in name else 1, seed=seed)
    # In float32, rounding tips an occasional ReLU or edge gate over, and the gradients jump.
    plain, samples = plain_copy(model).double(), random_samples(model.double(), 9, seed)
    batch, padded = (made(samples).map(lambda t: t.double() if t.is_floating_point() else t) for made in (collate, pad))
    if batch.pairs:
        batch.pairs.row_shares.reciprocal_().round_().reciprocal_()  # exact in float64 too
    assert len(batch.rectangles.shapes) > 1

    logits, plain_logits = model(batch), plain(padded)
    torch.testing.assert_close(logits, plain_logits[padded.region_mask], atol=1e-7, rtol=0)
    assert choose(logits, batch)[0].tolist() == plain_logits.argmax(dim=1).tolist()
    loss, expected_loss = LOSSES[recipe.loss](logits, batch), plain_loss(recipe.loss, plain_logits, padded)
    torch.testing.assert_close(loss, expected_loss)

    loss.backward()
    expected_loss.backward()
    gradients = plain_names({key: parameter.grad for key, parameter in model.named_parameters()})
    for key, parameter in plain.named_parameters():
        # Relative to the tensor's own size, or small gradients would pass unseen. A softmax ignores some biases.
        tolerance = 1e-5 * float(parameter.grad.abs().max()) + 1e-12 * key.endswith("bias")
        torch.testing.assert_close(gradients[key], parameter.grad, atol=tolerance, rtol=0, msg=lambda m, k=key: k + m)


@pytest.mark.parametrize("name", ["default", "glove-input-mask", "gated, batch norm"])
def test_a_prediction_does_not_depend_on_its_batch_mates(name):
    model = random_model(VARIANTS[name]).eval()
    samples = random_samples(model, 12)
    alone = torch.cat([model(collate([sample])) for sample in samples])
    for stretch in (1, 1.5, np.inf):
        torch.testing.assert_close(model(collate(samples, stretch)), alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "channels", "millions"), [("baseline", 0, 70.11), ("clip-output-mask", 1, 71.35)])
def test_paper_size_has_the_authors_parameter_count(name, channels, millions):
    with torch.device("meta"):
        model = random_model(RECIPES[name], BERT_BASE_6, 2048, channels)
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 2) == millions


def test_encoder_matches_transformers_bert():
    from transformers import BertModel

    name = "google/bert_uncased_L-2_H-128_A-2"
    bert = BertModel.from_pretrained(name).eval()
    model = new_model(RECIPES["baseline"], start_from_bert(name), 0, 0).eval()
    lengths = np.array([9, 3, 14, 8])
    torch.manual_seed(0)
    token_ids, real = torch.randint(1000, 9000, (4, 14)), torch.arange(14) < torch.tensor(lengths)[:, None]

    embeddings = model.embeddings
    nodes = embeddings.norm(
        embeddings.words(token_ids) + embeddings.positions.weight[:14] + embeddings.segments.weight[0]
    )
    states = model.encoder(nodes[real], Rectangles.of(lengths, 1.5, with_pairs=False), torch.arange(lengths.sum()))
    torch.testing.assert_close(states, bert(token_ids, real).last_hidden_state[real], atol=1e-4, rtol=0)


def test_default_graph_starts_silent_and_can_still_learn(tiny_bert):
    recipe = replace(RECIPES["default"], dropout=0.0, box_jitter=0.0)
    model = new_model(recipe, start_from_bert(str(tiny_bert)), 6, 1)
    without = new_model(replace(recipe, graph="none"), start_from_bert(str(tiny_bert)), 6, 0)
    without.load_state_dict(model.state_dict(), strict=False)
    batch = collate(random_samples(model, 5))
    logits = model(batch)
    torch.testing.assert_close(logits, without(batch), atol=1e-6, rtol=0)
    LOSSES["softmax"](logits, batch).backward()
    assert model.graph.node_output.weight.grad.any() and model.graph.mask_output.weight.grad.any()


def test_training_only_used_word_rows_changes_neither_outputs_nor_checkpoints():
    model = random_model(RECIPES["default"]).eval()
    batch = collate(random_samples(model, 2))
    logits, weights = model(batch), {key: value.clone() for key, value in model.state_dict().items()}
    used = torch.cat([batch.token_ids, batch.tag_ids]).unique()
    model.embeddings.train_only(used)
    assert torch.equal(model(batch), logits)

    model.embeddings.words.rows.data += 1
    weights["embeddings.words.weight"][used] += 1
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["default", "glove-input-mask", "gated"])
def test_bfloat16_follows_float32(name):
    model = random_model(replace(VARIANTS[name], dropout=0.0, box_jitter=0.0))
    batch = collate(random_samples(model, 8))

    def run(precision):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            logits = model(batch)
        LOSSES["bce"](logits, batch).backward()
        return logits, {key: parameter.grad for key, parameter in model.named_parameters()}

    (logits, gradient), (rough_logits, rough_gradient) = run("fp32"), run("bf16")
    assert not torch.equal(logits, rough_logits)
    torch.testing.assert_close(rough_logits, logits, atol=0.03, rtol=0)
    assert worst_gradient_error(rough_gradient, gradient) < 0.3  # tipped ReLUs and gates; a lost gradient gives 1


@pytest.mark.parametrize("rate", [1e-7, 0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(1001, 399))
    assert dropped.unique().tolist()[-1] == pytest.approx(1 / (1 - rate)) and len(dropped.unique()) <= 2
    for quarter in range(4):  # each comes from other bits of a draw
        assert float((dropped.flatten()[quarter::4] == 0).float().mean()) == pytest.approx(rate, abs=0.005)
