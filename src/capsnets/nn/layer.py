"""The base class through which a layer describes itself to the rest of the library."""

from typing import Any, ClassVar, Literal, NamedTuple

from torch import Size, Tensor, nn

MatrixKind = Literal["matrix", "stack", "pose_stack", "votes"]
"""How an optimizer may read a weight.

- "matrix": its first axis counts rows, and all others columns. Muon and SOAP take it.
- "stack": its first axis counts such matrices. Muon and SOAP take it.
- "pose_stack": a stack of the small matrices that map one pose to another. SOAP takes it.
- "votes": a small matrix for each child and parent. It is updated value by value, as a bias is.
"""


class Macs(NamedTuple):
    """The multiply-accumulate operations for one sample, as the papers count them."""

    weights: int = 0
    """Multiplications by weights. Routing is free once the votes are made."""
    elementwise: int = 0
    """What PT-CapsNet's tables add to those: 2 per normalized value and 1 per biased capsule value."""


class Layer(nn.Module):
    """A `torch.nn.Module` that can say what it costs, how it routes, how it is optimized and how it fuses.

    Every method has a default, so a subclass overrides only those that apply to it.
    """

    has_capsules: ClassVar[bool] = True
    """False for a layer that plain CNNs use too."""
    chain: ClassVar[tuple[str, ...]] = ()
    """The names of children of which each takes the output of the one before, and is the only one to take it.

    For inference, neighbours among them are fused as they are in a `torch.nn.Sequential`.
    """
    chain_takes_shortcut: ClassVar[bool] = False
    """Whether the last of `chain` is a norm that is also given a shortcut."""
    can_fuse_children: ClassVar[bool] = True
    """Whether fused layers may stand in for its children. It is false for a layer that reads their attributes."""

    def reset_parameters(self) -> None:
        """Draw new weights for this layer and for all layers within it."""
        for child in self.children():
            reset_parameters(child)

    def count_macs(self, input_shape: Size, output_shape: Size) -> Macs | None:
        """The work for one sample, with that of its children. With `None`, `summary` measures the work instead.

        Args:
            input_shape: of the first input, or of its poses, with the batch axis.
            output_shape: of the output, or of its poses, with the batch axis.
        """
        return None

    def weight_matrices(self) -> dict[str, MatrixKind]:
        """The names of those of its own weights that are matrices, and their kinds. Children answer for theirs."""
        return {}

    def couplings(self, *args: Any, **kwargs: Any) -> Tensor | None:
        """For the arguments of `forward`, the share of each child's vote in each parent. `None` without routing.

        The shape is `[batch, children, parents]`. A convolutional layer adds its output's positions, `H'` and `W'`.
        """
        return None

    def dense_votes(self, *args: Any, **kwargs: Any) -> Tensor | None:
        """For the arguments of `forward`, every child's vote for every parent, or `None` if it has no votes.

        The shape is `[batch, children, parents, out_dim]`, with the same positions after it as in `couplings`.
        """
        return None

    def fuse(self) -> nn.Module | None:
        """A faster module that computes the same in evaluation mode from the current weights, if there is one.

        It must leave this layer as it is. The layers within the result are fused in their turn.
        """
        return None

    def fuse_into_previous(self, conv: nn.Module, takes_shortcut: bool) -> tuple[nn.Module, nn.Module] | None:
        """Move this layer's work into the convolution before it, if that is possible, without changing either.

        Args:
            conv: a `FusedConv2d` or a `torch.nn.Conv2d`, whose output goes to this layer alone.
            takes_shortcut: whether this layer is called with a shortcut too.

        Returns:
            The modules that replace the convolution and this layer, in that order, or `None`.
        """
        return None

    def fuse_into_next(self, conv: nn.Module) -> tuple[nn.Module, nn.Module] | None:
        """Move this layer's work into the convolution after it, if that is possible, without changing either.

        Args:
            conv: a `FusedConv2d` or a `torch.nn.Conv2d`, which alone takes this layer's output.

        Returns:
            The modules that replace this layer and the convolution, in that order, or `None`.
        """
        return None


def reset_parameters(module: nn.Module) -> None:
    """Draw new weights for any module: by its own method or, if it has none, by those of its children."""
    reset = getattr(module, "reset_parameters", None)
    if reset is not None:
        reset()
        return
    for child in module.children():
        reset_parameters(child)


def count_child_macs(child: nn.Module, input_shape: Size, output_shape: Size) -> Macs:
    """The work that a child reports. One that reports none, such as a `torch.nn.Identity`, counts as free."""
    macs = child.count_macs(input_shape, output_shape) if isinstance(child, Layer) else None
    return Macs() if macs is None else macs
