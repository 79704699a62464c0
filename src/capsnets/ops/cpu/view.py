"""Strided views with named axes, over buffers that need not exist yet."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class Axis(NamedTuple):
    size: int
    stride: int


@dataclass(frozen=True)
class View:
    """Part of a float32 buffer. Offsets and strides count elements."""

    buffer: int
    axes: dict[str, Axis]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: int, **sizes: int) -> Self:
        """A row-major view with the axes in the order given."""
        axes, stride = {}, 1
        for name, size in reversed(sizes.items()):
            axes[name] = Axis(size, stride)
            stride *= size
        return cls(buffer, dict(reversed(axes.items())))

    @property
    def last_axis(self) -> str:
        return next(reversed(self.axes))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: axis.size for name, axis in self.axes.items()}

    def stride(self, name: str) -> int:
        """The step along an axis; a view repeats itself along the axes that it lacks."""
        return self.axes[name].stride if name in self.axes else 0

    def select(self, **indices: range | int) -> Self:
        """Slice the axes given a range, and drop those given an index."""
        axes, offset = dict(self.axes), self.offset
        for name, index in indices.items():
            stride = axes[name].stride
            if isinstance(index, range):
                axes[name] = Axis(len(index), stride * index.step)
                offset += stride * index.start
            else:
                del axes[name]
                offset += stride * index
        return replace(self, axes=axes, offset=offset)

    def slide(self, name: str, along: str, size: int, step: int) -> Self:
        """Add an axis `name` that moves `step` places along another: a window's taps."""
        return replace(self, axes={name: Axis(size, step * self.stride(along)), **self.axes})

    def split(self, name: str, **sizes: int) -> Self:
        """Replace an axis by several that together count through it, the last fastest."""
        parts = {
            part: Axis(size, stride * self.stride(name)) for part, (size, stride) in View.dense(0, **sizes).axes.items()
        }
        axes: dict[str, Axis] = {}
        for other, axis in self.axes.items():
            axes |= parts if other == name else {other: axis}
        return replace(self, axes=axes)

    def placed(self, **starts: int) -> Self:
        """Number the places along these axes from `starts` instead of from 0."""
        return replace(self, offset=self.offset - sum(start * self.stride(name) for name, start in starts.items()))

    def rename(self, old: str, new: str) -> Self:
        return replace(self, axes={new if name == old else name: axis for name, axis in self.axes.items()})
