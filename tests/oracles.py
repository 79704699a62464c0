"""The layers as loops written from the paper's equations, to be run in float64. They use nothing from capsnets."""

from itertools import product

import torch


def _slide(capsules, kernel, stride, padding, dilation, term, zero):
    """Sum `term(the capsules at a tap, p, q)` over each window; taps outside the map add nothing."""
    size = capsules.shape[3:]
    height, width = ((size[n] + 2 * padding[n] - dilation[n] * (kernel[n] - 1) - 1) // stride[n] + 1 for n in (0, 1))
    results = []
    for a, b in product(range(height), range(width)):
        total = zero
        for p, q in product(range(kernel[0]), range(kernel[1])):
            row, column = a * stride[0] + p * dilation[0] - padding[0], b * stride[1] + q * dilation[1] - padding[1]
            if 0 <= row < size[0] and 0 <= column < size[1]:
                total = total + term(capsules[..., row, column], p, q)
        results.append(total)
    return torch.stack(results, -1).unflatten(-1, (height, width))


def _predict(x, matrices):
    """Equation 3: h_i = x_i M_i."""
    return (x[..., None] * matrices).sum(2)


def _tune(h, weight):
    """Equation 4: y_j = sum_i v_ij * h_i."""
    return (h[:, None] * weight.permute(1, 2, 0)).sum(2)


def _stages(layer, capsules, predict, tune):
    stages = [(predict, layer.prediction_bias), (tune, layer.tuning_bias)]
    for stage, bias in reversed(stages) if layer.tune_first else stages:
        capsules = stage(capsules)
        if bias is not None:
            capsules = capsules + bias.reshape(*bias.shape, *[1] * (capsules.ndim - 3))
    return capsules


def pt_linear(layer, capsules):
    return _stages(
        layer, capsules, lambda x: _predict(x, layer.prediction_weight), lambda h: _tune(h, layer.tuning_weight)
    )


def pt_conv2d(layer, capsules):
    """Equations 12 and 13."""

    def stage(equation, taps, kernel, *window):
        weight = taps.unflatten(3, kernel)

        def run(x):
            zero = 0 * equation(x[..., 0, 0], weight[..., 0, 0])
            return _slide(x, kernel, *window, lambda tap, p, q: equation(tap, weight[..., p, q]), zero)

        return run

    predict = stage(
        _predict,
        layer.prediction_weight,
        layer.prediction_kernel_size,
        layer.prediction_stride,
        layer.prediction_padding,
        (1, 1),
    )
    return _stages(
        layer,
        capsules,
        predict,
        stage(_tune, layer.tuning_weight, layer.kernel_size, layer.stride, layer.padding, layer.dilation),
    )


def squash(capsules):
    squared = (capsules * capsules).sum(2, keepdim=True)
    return capsules * squared / (1 + squared) / torch.sqrt(squared + 1e-7)


def batch_norm(layer, capsules, shortcut=None):
    types = []
    for index, values in enumerate(capsules.unbind(1)):
        mean, var = layer.running_mean[index], layer.running_var[index]
        if layer.training:
            mean, var = values.mean(), ((values - values.mean()) ** 2).mean()
        types.append((values - mean) / torch.sqrt(var + layer.eps) * layer.weight[index] + layer.bias[index])
    result = torch.stack(types, 1) + (0 if shortcut is None else shortcut)
    activations = {
        None: lambda x: x,
        "relu": lambda x: x * (x > 0),
        "leaky_relu": lambda x: x.maximum(0.1 * x),
        "hardswish": lambda x: x * (x + 3).clamp(0, 6) / 6,
        "swish": lambda x: x * x.sigmoid(),
        "squash": squash,
    }
    return activations[layer.activation](result)


def gated_pool(layer, capsules):
    poses = capsules.flatten(3).unbind(3)
    return squash(sum(pose * ((pose * layer.weight).sum(2) + layer.bias)[..., None] for pose in poses) / len(poses))
