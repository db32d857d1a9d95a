import pytest
import torch

from vlg.model.layers.linear import FEWEST_PACKED, Linear, linear
from vlg.pipeline.hardware import Hardware


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("layout", ["dense", "transposed", "sliced"])
def test_large_products_and_their_gradients_are_pytorchs(has_bias, layout):
    torch.manual_seed(0)
    inputs, table, bias = (torch.randn(*shape, requires_grad=True) for shape in ((301, 200), (200, 200), (200,)))
    weight = {"dense": table, "transposed": table.T, "sliced": table[:, :170]}[layout]
    arguments, upstream = (inputs[:, : weight.shape[1]], weight, bias if has_bias else None), torch.randn(301, 200)
    ours, theirs = (
        (output := function(*arguments), *torch.autograd.grad(output, [inputs, table, bias][: 2 + has_bias], upstream))
        for function in (linear, torch.nn.functional.linear)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_scoring_follows_the_weights_from_one_validation_to_the_next(precision, tolerance):
    torch.manual_seed(0)
    layer = Linear(256, FEWEST_PACKED // 256)
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.01, fused=True)
    for inputs in (torch.randn(33, 256), torch.randn(2, 5, 256), torch.randn(0, 256), torch.randn(256, 9).T):
        with torch.no_grad():
            expected = torch.nn.functional.gelu(inputs @ layer.weight.T + layer.bias)
            with Hardware.choose("cpu", precision).autocast():
                found = layer.eval()(inputs, gelu=True)
        torch.testing.assert_close(found.float(), expected, atol=tolerance, rtol=tolerance)
        layer.train()(inputs).sum().backward()
        optimizer.step()
