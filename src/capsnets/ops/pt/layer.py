"""The shapes that a PT layer's CPU programs are planned for.

Axes: `b` images, `h` rows, `w` columns, `i` and `j` taps, `c` input capsules, `n` input pose,
`d` output capsules, `m` output pose.
"""

from typing import NamedTuple

from capsnets.ops.cpu.program import pad_apart, pad_to_lanes
from capsnets.ops.cpu.winograd_matrices import SPAN
from capsnets.ops.pt import winograd
from capsnets.ops.taps import Window


class Layer(NamedTuple):
    """Everything that a plan depends on."""

    batch: int
    in_capsules: int
    in_dim: int
    out_capsules: int
    out_dim: int
    rows: Window
    columns: Window
    predicts: bool
    activates: bool
    workers: int

    @property
    def uses_winograd(self) -> bool:
        return winograd.is_faster(
            min(self.in_capsules, self.out_capsules), self.rows, self.columns, self.batch / self.workers
        )

    @property
    def input_sizes(self) -> dict[str, int]:
        rows, columns = self.rows.input_size, self.columns.input_size
        return {"b": self.batch, "h": rows, "w": columns, "n": self.in_dim, "c": self.in_capsules}

    @property
    def output_sizes(self) -> dict[str, int]:
        rows, columns = self.rows.output_size, self.columns.output_size
        return {"b": self.batch, "h": rows, "w": columns, "m": self.out_dim, "d": self.out_capsules}

    @property
    def prediction_sizes(self) -> dict[str, int]:
        return {"m": self.out_dim, "n": self.in_dim, "c": pad_to_lanes(self.in_capsules)}

    def tuning_sizes(self, transposed: bool = False, transformed: bool = False) -> dict[str, int]:
        rows, columns = (SPAN if transformed else window.kernel_size for window in (self.rows, self.columns))
        taps = {"m": self.out_dim, "i": rows, "j": columns}
        if transposed:
            return {**taps, "d": self.out_capsules, "c": pad_apart(self.in_capsules)}
        return {**taps, "c": self.in_capsules, "d": pad_apart(self.out_capsules)}
