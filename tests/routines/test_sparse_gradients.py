"""Sparse gradients train to the same weights everywhere, and near torch's."""

import pytest
import torch
from routine_calls import normal
from torch import nn, optim

import exact_ops
from support import assert_same_bits, each

OPTIMIZERS = {
    "SparseAdam": optim.SparseAdam,
    "SGD": lambda own: optim.SGD(own, 0.1),
    "momentum": lambda own: optim.SGD(own, 0.1, 0.9),
    "Adagrad": optim.Adagrad,
}


def trained(layer, optimizer, device, is_sparse=True):
    model = layer.from_pretrained(normal([50, 6]).to(device), False, sparse=is_sparse)
    stepper = OPTIMIZERS[optimizer](model.parameters())
    for step in range(3):
        stepper.zero_grad()
        for part in range(2):
            index = (torch.arange(40, device=device) ** 2 % 11 + 5 * step + part).view(8, 5)
            y = model(index)
            (y * normal(y.shape, step).to(device)).sum().backward()
        assert model.weight.grad.is_sparse == is_sparse
        stepper.step()
    return model.weight.detach().cpu()


@each("layer", [nn.Embedding, nn.EmbeddingBag])
@each("optimizer", OPTIMIZERS)
def test_training(device, optimizer, layer):
    with exact_ops.reproducible():
        ours = trained(layer, optimizer, device)
        assert_same_bits(ours, trained(layer, optimizer, "cpu"))
    assert (ours - trained(layer, optimizer, "cpu")).abs().max() < 1e-5


def test_repeated_indices_add_exactly(device):
    values = torch.tensor([2.0**100, 1, 5, -(2.0**100)], device=device)
    with exact_ops.reproducible():
        x = torch.sparse_coo_tensor(
            values.new_tensor([[2, 2, 0, 2]]).long(), values, [3], check_invariants=True
        )
        for dense in (
            x.to_dense(),
            x.coalesce().to_dense(),
            values.new_zeros(3) + x,
            (x + x).to_dense() / 2,
        ):
            assert dense.tolist() == [5, 0, 1]
        assert [x.sum().item(), (x * values[:3]).to_dense().tolist()] == [6, [5 * 2.0**100, 0, 5]]


@each("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_graph_layer_has_the_gradients_of_a_dense_one(device, layout):
    def gradients(to_sparse):
        edges = (normal([9, 9]).to(device).relu()).requires_grad_()
        x = normal([9, 4], 1).to(device).requires_grad_()
        y = torch.sparse.mm(edges.to_sparse(layout=layout), x) if to_sparse else edges @ x
        of_edges, of_x = torch.autograd.grad(y.square().sum(), (edges, x))
        return of_edges.to_dense() * (edges > 0) + 0, of_x

    with exact_ops.reproducible():
        for found, wanted in zip(gradients(True), gradients(False)):
            assert_same_bits(found, wanted)


def test_what_has_no_rule_is_refused():
    x = torch.eye(3).to_sparse()
    with exact_ops.reproducible():
        for call in (lambda: x @ x, lambda: torch.sparse.softmax(x, 0), lambda: x.sum(0)):
            with pytest.raises(exact_ops.NotReproducibleError):
                call()
