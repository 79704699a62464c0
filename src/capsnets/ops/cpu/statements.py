"""Variables, loops and declarations in LLVM code, for both emitters."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir


def new_variable(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    """A pointer to stack memory. It is taken where the function starts, so LLVM can keep it in a register."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


@contextmanager
def counted_loop(builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: ir.Value) -> Iterator[ir.Value]:
    """The block writes the body of `for index in range(start, stop, step)`, with a positive step."""
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(start.type)
    index.add_incoming(start, before)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, step), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def declare(builder: ir.IRBuilder, signature: ir.FunctionType, name: str) -> ir.Function:
    """An intrinsic of LLVM's, declared once in a module."""
    return builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
