"""The LLVM code of the routines. It keeps each loop's pointers in registers by hand, which `jit.py` leaves to LLVM."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from capsnets.ops.cpu.host import REGISTER_LANES
from capsnets.ops.cpu.routines import (
    AHEAD,
    BUFFERS,
    FETCHES,
    FIRST_LOOP,
    INSTRUCTION_SHAPE,
    OFFSETS,
    ROW_STRIDES,
    SUM_LOOPS,
    Map,
    Routine,
    Tile,
    Transform,
)
from capsnets.ops.cpu.statements import declare, new_variable

INT32, INT64, FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
Values = Sequence[ir.Value]


class _Emitter:
    """Writes the body of a function that takes an instruction and the buffers' addresses."""

    def __init__(self, function: ir.Function) -> None:
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        instruction, addresses = function.args
        rows, columns = INSTRUCTION_SHAPE
        table = [
            [self.load(instruction, INT64, INT64(row * columns + column)) for column in range(columns)]
            for row in range(rows)
        ]
        self.ahead_step, *ahead = table[AHEAD][:3]
        *self.pointers, first_ahead = (
            builder.gep(builder.inttoptr(self.load(addresses, INT64, buffer), FLOAT.as_pointer()), [offset])
            for buffer, offset in (*zip(table[BUFFERS][1:], table[OFFSETS][1:], strict=True), ahead)
        )
        self.ahead = new_variable(builder, first_ahead.type)
        builder.store(first_ahead, self.ahead)
        self.rows_in_use, *self.row_strides = table[ROW_STRIDES]
        self.outer_loops, self.sum_loops = table[FIRST_LOOP:-SUM_LOOPS], table[-SUM_LOOPS:]

    def contract(self, tile: Tile) -> None:
        """`result = start + sum(left * right)`, a tile at a time."""
        builder, starts = self.builder, range(0, tile.lanes, REGISTER_LANES)
        lanes = [INT64(lane) for lane in starts]
        vectors = [ir.VectorType(FLOAT, min(REGISTER_LANES, tile.lanes - lane)) for lane in starts] * tile.rows
        # Spare rows repeat the first, so a partial tile needs no code of its own.
        rows = [
            builder.select(builder.icmp_signed("<", INT64(row), self.rows_in_use), INT64(row), INT64(0))
            for row in range(tile.rows)
        ]
        result_cells, start_cells, left_cells = (
            [(builder.mul(row, stride), lane) for row in rows for lane in lanes] for stride in self.row_strides[:3]
        )
        totals = [new_variable(builder, vector) for vector in vectors]

        def add_products(pointers: Values) -> None:
            left, right = pointers
            for total, vector, (row, lane) in zip(totals, vectors, left_cells, strict=True):
                if tile.left_has_lanes:
                    factor = self.load(left, vector, row, lane)
                else:
                    factor = broadcast(builder, self.load(left, FLOAT, row), vector)
                builder.store(self.multiply_add(factor, self.load(right, vector, lane), builder.load(total)), total)

        def fill_tile(pointers: Values) -> None:
            result, left, right, *start = pointers
            self.fetch_ahead(FETCHES[Tile])
            for total, vector, cell in zip(totals, vectors, start_cells, strict=True):
                builder.store(self.load(start[0], vector, *cell) if start else vector(None), total)
            self.nest(sum_loops, (left, right), add_products)
            for total, cell in zip(totals, result_cells, strict=True):
                self.store(builder.load(total), result, *cell)

        sum_loops = [(trips, *factors) for trips, _, _, *factors in self.sum_loops[-1 if tile.simple else 0 :]]
        operands = (0, 2, 3) if tile.simple else (0, 2, 3, 1)
        outer_loops = [(trips, *(strides[index] for index in operands)) for trips, *strides in self.outer_loops]
        self.nest(outer_loops, [self.pointers[index] for index in operands], fill_tile)

    def map(self, routine: Map) -> None:
        """`result = start + left * right` or its ReLU if it scales, or else `result = start`."""
        vector, operands = ir.VectorType(FLOAT, routine.lanes), 4 if routine.scales else 2

        def fill_vector(pointers: Values) -> None:
            value, *factors = (self.load(pointer, vector) for pointer in pointers[1:])
            if routine.scales:
                value = self.multiply_add(factors[0], factors[1], value)
            if routine.relu:
                value = self.builder.select(self.builder.fcmp_ordered("<", value, vector(None)), vector(None), value)
            self.store(value, pointers[0])

        self.nest([loop[: 1 + operands] for loop in self.outer_loops], self.pointers[:operands], fill_vector)

    def transform(self, routine: Transform) -> None:
        """`result = matrix @ start`, where each operand's vectors are a row stride apart."""
        builder, vector = self.builder, ir.VectorType(FLOAT, routine.lanes)
        result_rows, start_rows = (
            [builder.mul(INT64(row), stride) for row in range(count)]
            for count, stride in zip((len(routine.matrix), len(routine.matrix[0])), self.row_strides, strict=False)
        )

        def fill_vectors(pointers: Values) -> None:
            self.fetch_ahead(FETCHES[Transform])
            values = [self.load(pointers[1], vector, row) for row in start_rows]
            for row, factors in zip(result_rows, routine.matrix, strict=True):
                # A factor of 1 goes first, where it costs nothing.
                terms = sorted(
                    (term for term in zip(factors, values, strict=True) if term[0]), key=lambda term: term[0] != 1
                )
                total = builder.fmul(vector([terms[0][0]] * routine.lanes), terms[0][1])
                for factor, value in terms[1:]:
                    total = self.multiply_add(vector([factor] * routine.lanes), value, total)
                self.store(total, pointers[0], row)

        self.nest([loop[:3] for loop in self.outer_loops], self.pointers[:2], fill_vectors)

    def nest(self, loops: Sequence[Values], pointers: Values, body: Callable[[Values], None]) -> None:
        """Emit nested loops of at least one trip, each of which advances every pointer by its own stride."""
        if not loops:
            body(pointers)
            return
        builder = self.builder
        (trips, *strides), *inner_loops = loops
        before, top = builder.block, builder.append_basic_block()
        builder.branch(top)
        builder.position_at_end(top)
        remaining, *cursors = variables = [builder.phi(value.type) for value in (trips, *pointers)]
        self.nest(inner_loops, cursors, body)
        advanced = [self.opaque(builder.sub(remaining, INT64(1)))]
        advanced += [self.opaque(builder.gep(at, [stride])) for at, stride in zip(cursors, strides, strict=True)]
        for variable, first, following in zip(variables, (trips, *pointers), advanced, strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(following, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed(">", advanced[0], INT64(0)), top, after)
        builder.position_at_end(after)

    def fetch_ahead(self, count: int) -> None:
        """Ask for the next `count` places to be brought into the second cache. No address can make this fail."""
        builder = self.builder
        place = builder.load(self.ahead)
        signature = ir.FunctionType(ir.VoidType(), [place.type, INT32, INT32, INT32])
        prefetch = declare(builder, signature, "llvm.prefetch.p0")
        for _ in range(count):
            builder.call(prefetch, [place, INT32(0), INT32(2), INT32(1)])
            place = self.opaque(builder.gep(place, [self.ahead_step]))
        builder.store(place, self.ahead)

    def opaque(self, value: ir.Value) -> ir.Value:
        """Hide where `value` came from.

        LLVM would otherwise unroll these short loops and track each row in each, which spills registers.
        """
        identity = self.builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)
        identity.attributes.add("readnone")
        identity.attributes.add("nounwind")
        return identity

    def multiply_add(self, left: ir.Value, right: ir.Value, start: ir.Value) -> ir.Value:
        signature, name = ir.FunctionType(start.type, [start.type] * 3), f"llvm.fmuladd.v{start.type.count}f32"
        return self.builder.call(declare(self.builder, signature, name), [left, right, start])

    def load(self, pointer: ir.Value, kind: ir.Type, *offsets: ir.Value) -> ir.Value:
        return self.builder.load(self.address(pointer, kind, offsets), align=4)

    def store(self, value: ir.Value, pointer: ir.Value, *offsets: ir.Value) -> None:
        self.builder.store(value, self.address(pointer, value.type, offsets), align=4)

    def address(self, pointer: ir.Value, kind: ir.Type, offsets: Values) -> ir.Value:
        for offset in offsets:
            pointer = self.builder.gep(pointer, [offset])
        return self.builder.bitcast(pointer, kind.as_pointer())


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, vector: ir.VectorType) -> ir.Value:
    first_lane = builder.insert_element(vector(None), scalar, INT32(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(INT32, vector.count)(None))


def emit(function: ir.Function, routine: Routine) -> None:
    emitter = _Emitter(function)
    if isinstance(routine, Tile):
        emitter.contract(routine)
    elif isinstance(routine, Map):
        emitter.map(routine)
    else:
        emitter.transform(routine)
    emitter.builder.ret_void()
