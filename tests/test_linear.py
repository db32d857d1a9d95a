import pytest
import torch

from vlg.model.layers.linear import linear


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
