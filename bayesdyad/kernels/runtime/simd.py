"""Arithmetic on several numbers at once, in the processor's vector registers.

A small matrix for each of many people is too short to vectorise by itself. So kernels take `WIDTH` people together,
and are written as for one. A flat array is read as consecutive groups of `WIDTH` numbers, or of `SINGLE_WIDTH` if it is
in single precision, as a network's units are.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel

# Two to four registers, which hides the latency of a chain of sums.
WIDTH = 16
SINGLE_WIDTH = 2 * WIDTH

_LINE_BYTES = 64
_PREFETCH_BYTES = 8192
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, number: Any, vector: Any) -> None:
        super().__init__(name=f"Lanes({number})")
        self.number = number
        self.vector = vector


_DOUBLES = _LanesType(types.float64, ir.VectorType(ir.DoubleType(), WIDTH))
_SINGLES = _LanesType(types.float32, ir.VectorType(ir.FloatType(), SINGLE_WIDTH))
_LANES_OF = {types.float64: _DOUBLES, types.float32: _SINGLES}


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.vector)


def interleave(rows: Array) -> Array:
    """Lay out (person, number) values as (group of people, number, person in the group), padded with zeros."""
    padded = np.pad(rows, ((0, -len(rows) % WIDTH), (0, 0)))
    return padded.reshape(len(padded) // WIDTH, WIDTH, rows.shape[1]).transpose(0, 2, 1).ravel()


@kernel
def allocate_lanes(row_count: int, vector_count: int) -> Array:
    """Return rows of zeros that start on a cache line. A load that spans two lines costs twice as much."""
    size = row_count * vector_count * WIDTH
    buffer = np.zeros(size + _LINE_BYTES // 8)
    start = -int64(buffer.ctypes.data) % _LINE_BYTES // 8
    return buffer[start : start + size].reshape(row_count, vector_count * WIDTH)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, lanes: _LanesType) -> Any:
    if kind == lanes:
        return value
    number = context.cast(builder, value, kind, lanes.number)
    first = builder.insert_element(lanes.vector(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, lanes.vector.count)(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _LANES_OF[kind.dtype].vector.as_pointer()), [index])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=array.dtype.bitwidth // 8)

    return _LANES_OF[array.dtype](array, types.int64), generate


@intrinsic
def load_doubles(_: Any, array: Any, offset: Any) -> Any:
    """Load `WIDTH` numbers of either precision, from an offset that is counted in numbers.

    It is for a long array that is read in order, and prefetches what follows.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        byte_pointer = builder.bitcast(first, cgutils.voidptr_t)
        prefetch_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        prefetch = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")
        for line in range(0, WIDTH * array.dtype.bitwidth // 8, _LINE_BYTES):
            # The flags ask to read data into the second-level cache.
            ahead = builder.gep(byte_pointer, [_INDEX(_PREFETCH_BYTES + line)])
            builder.call(prefetch, [ahead, _INDEX(0), _INDEX(2), _INDEX(1)])
        vector_type = ir.VectorType(context.get_value_type(array.dtype), WIDTH)
        vector = builder.load(builder.bitcast(first, vector_type.as_pointer()), align=array.dtype.bitwidth // 8)
        return vector if vector_type == _DOUBLES.vector else builder.fpext(vector, _DOUBLES.vector)

    return _DOUBLES(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=array.dtype.bitwidth // 8)

    return types.void(array, types.int64, _LANES_OF[array.dtype]), generate


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], number, signature.return_type)

    return _LANES_OF[number](number), generate


@intrinsic
def root(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES.vector, [_DOUBLES.vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64"), arguments)

    return _DOUBLES(_DOUBLES), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """Add up the lanes, by halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [vector] = arguments
        while half := vector.type.count // 2:
            masks = [ir.VectorType(_INDEX, half)(list(range(first, first + half))) for first in (0, half)]
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
        return builder.extract_element(vector, _INDEX(0))

    return value.number(value), generate


def _lane_by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Return a function of two operands. One may be a number, which stands in every lane."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, _LanesType) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, value, kind, lanes) for value, kind in operands))

        return lanes(left, right), generate

    return apply


# Each keeps a NaN in its first operand.
at_most = _lane_by_lane(lambda builder, x, top: builder.select(builder.fcmp_ordered("<", top, x), top, x))
at_least = _lane_by_lane(lambda builder, x, floor: builder.select(builder.fcmp_ordered(">", floor, x), floor, x))


def _define(instruction: str, *operators: Any) -> None:
    apply = _lane_by_lane(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))

    def implementation(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures.
        if {left, right} - set(_LANES_OF) in ({_DOUBLES}, {_SINGLES}):
            return lambda left, right: apply(left, right)
        return None

    for function in operators:
        overload(function, inline="always")(implementation)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
