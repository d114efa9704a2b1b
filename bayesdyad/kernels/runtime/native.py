"""A log density and its gradient as one C function, which a sampler's threads call without Python.

The density is a list of stages that work on one vector of numbers, the tape. Going forward, a stage adds to its
outputs from its inputs. Going backward, it adds to the gradient in its inputs from that in its outputs. What the
stages return, in either direction, sums to the log density. A prior, a term or a likelihood joins by giving a `Stage`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import c_function, kernel
from bayesdyad.kernels.runtime.records import Integer, Offsets, pack, reader, record

# Takes the addresses of its `_Step` and of the tape, and whether to go backward. `open_tape` turns those into arrays.
type StageFunction = Callable[[int, int, bool], float]

_DOUBLES = types.CPointer(types.double)
# The statuses by which nutpie knows success, and a point to treat as a divergence.
_SUCCESS = 0
_NOT_FINITE = 4


class Stage(NamedTuple):
    function: StageFunction
    # A record of `kernels.runtime.records`.
    fields: Any


class PlacedStage(NamedTuple):
    stage: Stage
    inputs: slice
    outputs: slice


class Tape(NamedTuple):
    """A stage's view of the tape."""

    # The address of its record.
    fields: int
    inputs: Array
    outputs: Array
    by_inputs: Array
    by_outputs: Array


class _Step(NamedTuple):
    function: Integer
    fields: Integer
    input_start: Integer
    input_size: Integer
    output_start: Integer
    output_size: Integer
    # The gradient of each number is this many places after it.
    tape_size: Integer


class _Program(NamedTuple):
    # The address of each `_Step`.
    steps: Offsets
    tape_size: Integer


_read_step = reader(_Step)
_read_program = reader(_Program)


@intrinsic
def _doubles_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(_DOUBLES))

    return _DOUBLES(types.int64), generate


@intrinsic
def _call(_: Any, function: Any, step: Any, tape: Any, backward: Any) -> Any:
    """Call a stage by its address. As no stage is compiled into the driver, any can be added without touching it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * 3)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.float64(types.int64, types.int64, types.int64, types.int64), generate


@kernel
def open_tape(step_address: int, tape: int) -> Tape:
    step = _read_step(step_address)
    inputs = tape + 8 * step.input_start
    outputs = tape + 8 * step.output_start
    to_gradient = 8 * step.tape_size
    return Tape(
        step.fields,
        carray(_doubles_at(inputs), step.input_size),
        carray(_doubles_at(outputs), step.output_size),
        carray(_doubles_at(inputs + to_gradient), step.input_size),
        carray(_doubles_at(outputs + to_gradient), step.output_size),
    )


def _log_density(size: int, point: Any, gradient: Any, value: Any, address: int) -> int:
    program = _read_program(address)
    tape = np.zeros(2 * program.tape_size)
    for i in range(size):
        tape[i] = point[i]
    total = 0.0
    for step in program.steps:
        total += _call(_read_step(step).function, step, tape.ctypes.data, 0)
    for step in program.steps[::-1]:
        total += _call(_read_step(step).function, step, tape.ctypes.data, 1)
    value[0] = total
    for i in range(size):
        gradient[i] = tape[program.tape_size + i]
        total += gradient[i] * gradient[i]
    return _SUCCESS if math.isfinite(total) else _NOT_FINITE


def _keep(size: int, kept_size: int, point: Any, kept: Any, address: int) -> int:
    for i in range(size):
        kept[i] = point[i]
    return _SUCCESS


@cache
def _compiled_stage(function: StageFunction) -> Any:
    return c_function(function, types.float64(types.int64, types.int64, types.int64))


@cache
def _compiled_driver() -> tuple[Any, Any]:
    log_density = c_function(_log_density, types.int64(types.int64, _DOUBLES, _DOUBLES, _DOUBLES, types.int64))
    keep = c_function(_keep, types.int64(types.int64, types.int64, _DOUBLES, _DOUBLES, types.int64))
    return log_density, keep


class NativeDensity:
    """Stages strung together. The point that they take is the start of the tape.

    `log_density` and `keep` are C functions in nutpie's convention, which take the address of `program` last.
    """

    def __init__(self, size: int, stages: Sequence[PlacedStage]) -> None:
        self.size = size
        self.log_density, self.keep = _compiled_driver()
        tape_size = max(max(placed.inputs.stop, placed.outputs.stop) for placed in stages)
        fields = [pack(placed.stage.fields) for placed in stages]
        steps = [
            pack(_step(placed, words.ctypes.data, tape_size)) for placed, words in zip(stages, fields, strict=True)
        ]
        program = record(_Program, steps=[words.ctypes.data for words in steps], tape_size=tape_size)
        self.program = pack(program)
        self._kept_alive = stages, fields, steps, program

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value = np.empty(1)
        gradient = np.empty(self.size)
        pointers = map(np.ctypeslib.as_ctypes, (np.array(point, float), gradient, value))
        self.log_density.ctypes(self.size, *pointers, self.program.ctypes.data)
        return float(value[0]), gradient


def _step(placed: PlacedStage, fields: int, tape_size: int) -> _Step:
    return record(
        _Step,
        function=_compiled_stage(placed.stage.function).address,
        fields=fields,
        input_start=placed.inputs.start,
        input_size=placed.inputs.stop - placed.inputs.start,
        output_start=placed.outputs.start,
        output_size=placed.outputs.stop - placed.outputs.start,
        tape_size=tape_size,
    )
