"""The geometry of a sliding window along one axis. A tap is one position within the window."""

from typing import NamedTuple


class Window(NamedTuple):
    """Output `o` reads input `o * stride + tap * dilation - padding`."""

    input_size: int
    kernel_size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        """How many inputs the window spans, from its first tap to its last."""
        return self.dilation * (self.kernel_size - 1) + 1

    @property
    def min_input_size(self) -> int:
        return max(self.reach - 2 * self.padding, 1)

    @property
    def output_size(self) -> int:
        return (self.input_size + 2 * self.padding - self.reach) // self.stride + 1

    def input_of(self, output: int, tap: int) -> int | None:
        """The input that `output` reads through `tap`, or `None` if that is padding."""
        position = output * self.stride + tap * self.dilation - self.padding
        return position if 0 <= position < self.input_size else None

    def output_of(self, position: int, tap: int) -> int | None:
        """The output that reads the input at `position` through `tap`, if any does."""
        output, remainder = divmod(position + self.padding - tap * self.dilation, self.stride)
        return output if remainder == 0 and 0 <= output < self.output_size else None


def check_fit(rows: Window, columns: Window) -> None:
    """Raise `ValueError` unless the map is large enough for at least one output."""
    if rows.input_size < rows.min_input_size or columns.input_size < columns.min_input_size:
        raise ValueError(
            f"A {rows.input_size}x{columns.input_size} map is too small for this window, "
            f"which needs at least {rows.min_input_size}x{columns.min_input_size}."
        )
