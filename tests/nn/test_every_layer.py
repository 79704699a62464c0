"""What capsule users trip over, checked for every exported layer on the example in its docstring."""

import inspect
import math
from typing import get_args

import pytest
import torch

from capsnets import nn
from capsnets.nn.layer import MatrixKind
from tests.nn.examples import LAYERS, layer_and_inputs, new_layer
from tests.routing_oracles import join

pytestmark = pytest.mark.parametrize("name", LAYERS)
DRAWS = 20


def map_tensors(function, value):
    """Apply `function` to each tensor among some arguments."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map_tensors(function, item) for item in value)
    return value


def poses_of(capsules):
    return capsules if isinstance(capsules, torch.Tensor) else capsules[0]


def call(layer, args, kwargs):
    """The layer's output as one tensor, with any activations as one more component."""
    outputs = layer(*args, **kwargs)
    return outputs if isinstance(outputs, torch.Tensor) else join(*outputs)


def with_poses(args, poses):
    """The arguments with other first poses. If those come with activations, all-zero poses get activations of zero."""
    if isinstance(args[0], torch.Tensor):
        return poses, *args[1:]
    activations = poses.select(min(2, poses.ndim - 1), 0).tanh().square()
    return (poses, activations), *args[1:]


def tensors_of(layer):
    return dict(layer.named_parameters()) | dict(layer.named_buffers())


def test_it_is_a_layer(name):
    assert issubclass(LAYERS[name], nn.Layer)


def test_a_sample_does_not_depend_on_its_batch(name):
    layer, args, kwargs = layer_and_inputs(name)
    assert len(poses_of(args[0])) >= 2, "The example needs a batch of at least 2."
    for router in layer.eval().modules():
        if isinstance(router, nn.RoutedLinear):
            nn.RoutedLinear.reset_parameters(router)  # first weights may lie at a tie between the parents
    together = call(layer, args, kwargs)
    torch.testing.assert_close(call(layer, *map_tensors(lambda batch: batch[1:2], (args, kwargs))), together[1:2])
    assert call(layer, *map_tensors(lambda batch: batch[:0], (args, kwargs))).shape == (0, *together.shape[1:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [0, 1000])
@pytest.mark.slow
def test_values_and_gradients_stay_finite(name, dtype, scale):
    def bounded(tensor):
        return (scale * tensor).tanh().to(dtype) if tensor.is_floating_point() else tensor

    called_layer, args, kwargs = layer_and_inputs(name)
    layer = new_layer(name).train(called_layer.training).to(dtype)
    args, kwargs = map_tensors(bounded, (args, kwargs))
    inputs = (scale * torch.randn(poses_of(args[0]).shape)).to(dtype).requires_grad_()
    outputs = call(layer, with_poses(args, inputs), kwargs)
    grads = []
    if "passes no gradient back" not in LAYERS[name].__doc__:
        grads = torch.autograd.grad(outputs.mean(), [inputs, *layer.parameters()])
    assert outputs.dtype == dtype
    assert all(tensor.isfinite().all() for tensor in (outputs, *grads))


def test_a_wrong_shape_is_an_error(name):
    layer, args, kwargs = layer_and_inputs(name)
    shape = poses_of(args[0]).shape
    wrong_shapes = [shape[1:], (*shape, 1)]
    constructor_arguments = {
        argument for part in layer.modules() for argument in inspect.signature(type(part)).parameters
    }
    if constructor_arguments & {"capsules", "in_capsules", "in_channels"}:
        wrong_shapes.append((shape[0], 2 * shape[1], *shape[2:]))
    for wrong in wrong_shapes:
        with pytest.raises(ValueError, match=rf"takes the shape \[batch, .*but got \[{wrong[0]}, {wrong[1]}"):
            layer(*with_poses(args, torch.zeros(wrong)), **kwargs)


def test_device_and_dtype_reach_every_tensor(name):
    for tensor_name, tensor in tensors_of(new_layer(name, device="meta", dtype=torch.float64)).items():
        assert tensor.is_meta, tensor_name
        assert tensor.dtype == torch.float64 or not tensor.is_floating_point(), tensor_name


def test_reset_parameters_draws_what_the_constructor_draws(name):
    with torch.device("meta"):
        layer = new_layer(name)
    layer.to_empty(device="cpu")
    constructed = [tensors_of(new_layer(name)) for _ in range(DRAWS)]
    reset = []
    with torch.no_grad():
        for _ in range(DRAWS):
            for tensor in tensors_of(layer).values():
                tensor.fill_(math.nan if tensor.is_floating_point() else -1)
            layer.reset_parameters()
            reset.append(map_tensors(torch.clone, tensors_of(layer)))
        for tensor_name in constructed[0]:
            expected = torch.stack([draw[tensor_name] for draw in constructed])
            actual = torch.stack([draw[tensor_name] for draw in reset])
            if (expected == expected[0]).all():
                assert torch.equal(actual, expected), tensor_name
            else:
                tolerance = expected.std() * (0.1 + 4 / math.sqrt(expected.numel()))
                assert (actual.mean() - expected.mean()).abs() < tolerance, tensor_name
                assert (actual.std() - expected.std()).abs() < tolerance, tensor_name


def test_couplings_and_votes_have_the_documented_axes(name):
    """A layer need not give either, and may normalize its couplings over any axis or not at all."""
    layer, args, kwargs = layer_and_inputs(name)
    outputs = poses_of(layer(*args, **kwargs))
    couplings = layer.couplings(*args, **kwargs)
    votes = layer.dense_votes(*args, **kwargs)
    child_counts = set()
    if couplings is not None:
        assert couplings.isfinite().all()
        assert (len(couplings), *couplings.shape[2:]) == (*outputs.shape[:2], *outputs.shape[3:])
        child_counts.add(couplings.shape[1])
    if votes is not None:
        assert votes.isfinite().all()
        assert (len(votes), *votes.shape[2:]) == outputs.shape
        child_counts.add(votes.shape[1])
    if isinstance(layer, nn.RoutedLinear):
        child_counts.add(layer.in_capsules)
    if isinstance(layer, nn.RoutedConv2d):
        child_counts.add(math.prod(layer.kernel_size) * layer.in_capsules)
    assert len(child_counts) <= 1


def test_it_describes_its_cost_and_its_weights(name):
    layer, args, kwargs = layer_and_inputs(name)
    macs = layer.count_macs(poses_of(args[0]).shape, poses_of(layer(*args, **kwargs)).shape)
    assert macs is None or (isinstance(macs, nn.Macs) and min(macs) >= 0)
    for weight_name, kind in layer.weight_matrices().items():
        assert layer.get_parameter(weight_name).ndim >= 2
        assert kind in get_args(MatrixKind)
