"""Named tuples of arrays and numbers, which C functions can read from an address.

A record is a `NamedTuple` whose fields have the types below, or are records. A kernel takes it from Python as it is.
For C it is packed as words: one for a number, and for an array its address and then its shape.
"""

import itertools
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAliasType, get_type_hints

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from bayesdyad._typing import Array

type Integer = Annotated[int, types.int64]
type Number = Annotated[float, types.float64]
type Floats = Annotated[Array, types.Array(types.float64, 1, "C", readonly=True)]
type Singles = Annotated[Array, types.Array(types.float32, 1, "C", readonly=True)]
type Matrix = Annotated[Array, types.Array(types.float64, 2, "C", readonly=True)]
type Indices = Annotated[Array, types.Array(types.int32, 1, "C", readonly=True)]
type IndexMatrix = Annotated[Array, types.Array(types.int32, 2, "C", readonly=True)]
type Offsets = Annotated[Array, types.Array(types.int64, 1, "C", readonly=True)]
type Links = Annotated[Array, types.Array(types.int8, 1, "C", readonly=True)]


@cache
def _field_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {
        name: hint.__value__.__metadata__[0] if isinstance(hint, TypeAliasType) else _tuple_type(hint)
        for name, hint in hints.items()
    }


def _tuple_type(kind: type) -> Any:
    return types.BaseTuple.from_types(list(_field_types(kind).values()), kind)


def _converted(value: Any, field: Any) -> Any:
    if isinstance(field, types.BaseTuple):
        return value
    if not isinstance(field, types.Array):
        return float(value) if field is types.float64 else int(value)
    array = np.ascontiguousarray(value, as_dtype(field.dtype)).view()
    if array.ndim != field.ndim:
        raise TypeError(f"Expected {field.ndim} axes, and not shape {array.shape}.")
    array.setflags(write=False)
    return array


def record[Record: NamedTuple](kind: type[Record], /, **fields: Any) -> Record:
    """Build a record with exactly its declared types, so that each kernel compiles once."""
    declared = _field_types(kind)
    build: Any = kind
    return build(**{name: _converted(value, declared[name]) for name, value in fields.items()})


def pack(fields: tuple[Any, ...]) -> Array:
    """Return the words of what `record` built. The caller keeps both alive for as long as C reads them."""
    words: list[int] = []
    for value in fields:
        if isinstance(value, np.ndarray):
            words += [value.ctypes.data, *value.shape]
        elif isinstance(value, tuple):
            words += pack(value).tolist()
        else:
            words.append(np.array(value).view(np.int64).item())
    return np.array(words, np.int64)


def reader(kind: type) -> Any:
    """Return a function for kernels, from the address of packed words to the record."""
    tuple_type = _tuple_type(kind)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int64)
        start = builder.inttoptr(arguments[0], word.as_pointer())
        words = (builder.load(builder.gep(start, [word(number)])) for number in itertools.count())

        def read_array(field: Any) -> Any:
            element = context.get_data_type(field.dtype)
            itemsize = word(context.get_abi_sizeof(element))
            data = builder.inttoptr(next(words), element.as_pointer())
            shape = [next(words) for _ in range(field.ndim)]
            strides = [itemsize] if field.ndim == 1 else [builder.mul(shape[1], itemsize), itemsize]
            array = context.make_array(field)(context, builder)
            # With no owner, threads that read the same record share no count of references.
            populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
            return array._getvalue()

        def read_field(field: Any) -> Any:
            if isinstance(field, types.BaseTuple):
                return context.make_tuple(builder, field, [read_field(inner) for inner in field])
            if isinstance(field, types.Array):
                return read_array(field)
            return builder.bitcast(next(words), context.get_value_type(field))

        return read_field(tuple_type)

    @intrinsic
    def read(_: Any, address: Any) -> Any:
        return tuple_type(types.int64), generate

    return read
