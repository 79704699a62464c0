"""The routers as their papers write them, votes and all, to be run in float64. They use nothing from capsnets."""

import math
from itertools import product

import torch
import torch.nn.functional as F


def votes_of(layer, children):
    """`[batch, children, dim]` -> `[batch, children, parents, out_dim]`."""
    matrices = layer.weight.permute(0, 3, 1, 2)
    return (children[:, :, None].unflatten(3, (-1, matrices.shape[2])) @ matrices).flatten(3)


def gather(couplings, votes):
    return (couplings[..., None] * votes).sum(1)


def agree(votes, parents):
    return (votes * parents[:, None]).sum(3)


def squash(poses):
    squared = poses.square().sum(-1, keepdim=True)
    return poses * squared / (1 + squared) / (squared + 1e-7).sqrt()


def pose_norm(layer, capsules):
    runs = capsules.movedim(2, -1).unflatten(-1, (layer.groups, -1))
    runs = (runs - runs.mean(-1, keepdim=True)) / (runs.var(-1, keepdim=True, correction=0) + layer.eps).sqrt()
    return (runs.flatten(-2) * layer.weight + layer.bias).movedim(-1, 2)


def dynamic(layer, children):
    """The poses, and the last couplings."""
    votes = votes_of(layer, children)
    logits = torch.zeros_like(votes[..., 0])
    for _ in range(layer.iterations):
        logits = logits.detach() if layer.detach else logits
        couplings = logits.exp() / (logits.exp().sum(2, keepdim=True) + layer.leaky)
        parents = squash(gather(couplings, votes) + (0 if layer.bias is None else layer.bias))
        logits = logits + agree(votes, parents)
    return parents, couplings


def inverted(layer, children, parents=None):
    votes = votes_of(layer, children)
    for _ in range(layer.iterations):
        logits = torch.zeros_like(votes[..., 0]) if parents is None else agree(votes, parents)
        couplings = (logits / math.sqrt(layer.out_dim)).softmax(2)
        parents = pose_norm(layer.norm, gather(couplings, votes))
    return parents, couplings


def concurrent(stack, capsules):
    """Updates every layer in every round."""

    def update(layer, children, parents=None):
        if hasattr(layer, "router"):
            return on_windows(layer, lambda *inputs: inverted(*inputs)[0], children, parents=parents)
        return inverted(layer, flatten(children), parents)[0]

    values = [capsules]
    for layer in stack.layers:
        values.append(update(layer, values[-1]))
    for _ in range(stack.iterations - 1):
        values = [capsules, *(update(layer, values[n], values[n + 1]) for n, layer in enumerate(stack.layers))]
    return values[-1]


def self_routing(layer, children, activations):
    couplings = ((children[..., None] * layer.gate_weight).sum(2) + layer.gate_bias).softmax(2)
    shares = couplings * activations[..., None]
    votes = shares.new_zeros(*shares.shape, 0) if layer.weight is None else votes_of(layer, children)
    poses = gather(shares, votes) / (shares.sum(1)[..., None] + 1e-8)
    return join(poses, shares.sum(1) / (activations.sum(1, keepdim=True) + 1e-8)), couplings


def em(layer, votes, activations, same_child=None):
    """Votes `[batch, windows, children, parents, dim]`. Entries of `same_child` say which pairs are one capsule."""
    _, windows, children, parents, _ = votes.shape
    same_child = torch.eye(windows * children).to(votes) if same_child is None else same_child
    logs = torch.zeros_like(votes[..., 0])
    for step in range(layer.iterations):
        flat = logs.flatten(1, 2)
        totals = (flat.logsumexp(2)[:, None] + same_child.log()).logsumexp(2)
        assignments = (flat - totals[..., None]).exp().view_as(logs)
        shares = (assignments * activations[..., None])[..., None]
        counts = shares.sum(2, keepdim=True)
        means = (shares * votes).sum(2, keepdim=True) / (counts + 1e-6)
        variances = (shares * (votes - means).square()).sum(2, keepdim=True) / (counts + 1e-6) + layer.min_variance
        costs = (counts * (layer.child_cost[:, None] + variances.sqrt().log())).sum(4)
        if layer.normalise_cost:
            costs = costs * 100 / (children / parents)
        active = torch.sigmoid(layer.inverse_temperature * (1 - 0.95 ** (step + 1)) * (layer.activation_bias - costs))
        logs = active.log() + torch.distributions.Normal(means, variances.sqrt()).log_prob(votes).sum(4)
    return join(means[:, :, 0], active[:, :, 0], axis=3), assignments


def em_linear(layer, children, activations):
    parents, assignments = em(layer, votes_of(layer, children)[:, None], activations[:, None])
    return parents[:, 0], assignments[:, 0]


def em_conv2d(layer, poses, activations):
    return em_windows(layer, poses, activations)[0]


def em_windows(layer, poses, activations):
    """The parents, and the last assignments."""
    numbers = torch.arange(1, activations[0].numel() + 1).view_as(activations[:1])
    (children, grid), (mass, _), (names, _) = (cut(layer, maps) for maps in (poses, activations, numbers))
    names = torch.cat(names, 1)[0]
    votes = torch.stack([votes_of(layer.router, window) for window in children], 1)
    parents, assignments = em(layer.router, votes, torch.stack(mass, 1), (names[:, None] == names).to(poses))
    return parents.movedim(1, -1).unflatten(-1, grid), assignments.movedim(1, -1).unflatten(-1, grid)


def em_pool(layer, poses, activations):
    router, (height, width) = layer.router, poses.shape[3:]
    first, second = {16: (3, 7), 4: (1, 3)}[router.out_dim] if router.pose == "matrix" else (0, 1)
    votes = []
    for row, column in product(range(height), range(width)):
        coordinates = poses.new_zeros(router.out_dim)
        coordinates[first], coordinates[second] = (row + 0.5) / height, (column + 0.5) / width
        votes.append(votes_of(router, poses[..., row, column]) + coordinates * layer.coordinate_addition)
    parents, assignments = em(router, torch.cat(votes, 1)[:, None], flatten(activations)[:, None])
    return parents[:, 0], assignments[:, 0]


def mix(layer, children):
    couplings = (children @ layer.blueprint).softmax(2)
    groups = 1 if layer.out_capsules % 2 else 2
    parents = (couplings.mT @ layer.links).unflatten(1, (groups, -1))
    mean, variance = parents.mean((2, 3), keepdim=True), parents.var((2, 3), keepdim=True, correction=0)
    parents = ((parents - mean) / (variance + 1e-5).sqrt()).flatten(1, 2)
    return parents * layer.norm.weight[:, None] + layer.norm.bias[:, None], couplings


def mix_conv2d(layer, capsules):
    windows, grid = cut(layer, capsules)
    parents, _ = mix(layer, torch.cat(windows, 2))
    return parents.unflatten(2, (*grid, -1)).movedim(4, 2)


def cut(layer, maps):
    """Each window's children, tap by tap, and the windows' grid."""
    (rows, columns), (down, across), (top, left) = layer.kernel_size, layer.stride, getattr(layer, "padding", (0, 0))
    maps = F.pad(maps, (left, left, top, top))
    starts = range(0, maps.shape[-2] - rows + 1, down), range(0, maps.shape[-1] - columns + 1, across)
    return [flatten(maps[..., y : y + rows, x : x + columns]) for y, x in product(*starts)], tuple(map(len, starts))


def on_windows(layer, route, *maps, parents=None):
    cuts = [cut(layer, tensor) for tensor in maps]
    inputs = [windows for windows, _ in cuts] + ([] if parents is None else [parents.flatten(3).unbind(3)])
    results = [route(layer.router, *window) for window in zip(*inputs, strict=True)]
    return torch.stack(results, -1).unflatten(-1, cuts[0][1])


def flatten(maps):
    """The capsules of all positions, row by row. A set stays as it is."""
    if maps.ndim < 4:
        return maps
    return torch.cat([maps[..., y, x] for y, x in product(*map(range, maps.shape[-2:]))], 1)


def join(poses, activations, axis=2):
    """Poses with their activation as one more component."""
    return torch.cat([poses, activations.unsqueeze(axis)], axis)
