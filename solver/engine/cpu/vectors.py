"""Vectors of float32 for Numba kernels. LLVM spreads one over as many registers as it takes.

Offsets count elements from the start of a contiguous array, and are not checked. An array of
uint16 holds bfloat16.
"""

import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch
from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

Array = NDArray[Any]

_FEATURES = getattr(config, "CPU_FEATURES", None) or binding.get_host_cpu_features().flatten()
# Six accumulators this wide, and one operand, fill the registers of AVX-512, AVX2 or NEON.
WIDE = 64 if "+avx512f" in _FEATURES else 16
NARROW = 16
_CACHE_LINE = 64

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Only kernels can call it.
subroutine: _Decorator = njit(**_OPTIONS, no_cpython_wrapper=True)  # type: ignore[call-overload]
_instruction: _Decorator = intrinsic(prefer_literal=True)
_SOURCES = crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    """Numba's cache goes by name, and would miss a change to a subroutine in another file."""
    function.__qualname__ += f"_{_SOURCES:x}"
    compile_it: _Decorator = njit(cache=True, nogil=True, parallel=parallel, **_OPTIONS)
    return compile_it(function)


parallel_kernel: _Decorator = partial(kernel, parallel=True)


def as_array(tensor: torch.Tensor) -> Array:
    """The memory of a contiguous tensor, which NumPy cannot call bfloat16."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@subroutine
def aligned(size: int) -> Array:
    """Scratch space. Vectors that straddle cache lines load at half the speed."""
    spare = np.empty(size + NARROW, np.float32)
    return spare[-np.intp(spare.ctypes.data // 4) % NARROW :]


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))  # type: ignore[no-untyped-call]


def _lanes(width: Any) -> int:
    """A width is a constant, or a vector to be as wide as."""
    return int(width.lanes if isinstance(width, Vector) else width.literal_value)


def _ints(lanes: int, value: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(_INT, lanes), [value] * lanes)


def _pointer(context: Any, builder: Any, kind: Any, args: Any, lanes: int) -> Any:
    """To the vector at `args`, which start with an array and an offset."""
    data = context.make_array(kind)(context, builder, args[0]).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """An LLVM intrinsic whose last argument is a vector."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{arguments[-1].type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


@_instruction
def load(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    lanes = _lanes(width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_pointer(context, builder, array, args, lanes), align=2)
        if array.dtype == types.float32:
            return stored
        bits = builder.shl(builder.zext(stored, ir.VectorType(_INT, lanes)), _ints(lanes, 16))
        return builder.bitcast(bits, ir.VectorType(_FLOAT, lanes))

    return Vector(lanes)(array, types.intp, width), emit


@_instruction
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    lanes = vector.lanes

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[2]
        if array.dtype != types.float32:  # round to the nearest bfloat16, ties to even
            bits = builder.bitcast(value, ir.VectorType(_INT, lanes))
            odd = builder.and_(builder.lshr(bits, _ints(lanes, 16)), _ints(lanes, 1))
            bits = builder.add(bits, builder.add(odd, _ints(lanes, 0x7FFF)))
            halves = ir.VectorType(ir.IntType(16), lanes)
            value = builder.trunc(builder.lshr(bits, _ints(lanes, 16)), halves)
        builder.store(value, _pointer(context, builder, array, args, lanes), align=2)

    return types.void(array, types.intp, vector), emit


@_instruction
def prefetch(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    """Start these elements on their way to the second-level cache. Any offset is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.bitcast(_pointer(context, builder, array, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, _lanes(width) * array.dtype.bitwidth // 8, _CACHE_LINE):
            builder.call(function, [builder.gep(start, [_INT(line)]), _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp, width), emit


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.VectorType(_FLOAT, lanes)(ir.Undefined)
    first = builder.insert_element(blank, value, _INT(0))
    return builder.shuffle_vector(first, blank, _ints(lanes, 0))


@_instruction
def splat(typing: Any, value: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, args[0], _lanes(width))

    return Vector(_lanes(width))(types.float32, width), emit


@_instruction
def spread(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    """One element of a float32 array in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return _repeat(builder, builder.load(builder.gep(data, [args[1]])), _lanes(width))

    return Vector(_lanes(width))(array, types.intp, width), emit


@_instruction
def look_up(typing: Any, table: Any, codes: Any, offset: Any, shift: Any) -> Any:
    """The lanes of `table` that 16 bytes name, each in its four bits from `shift` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_pointer(context, builder, codes, args[1:], NARROW), align=1)
        wide = builder.zext(stored, ir.VectorType(_INT, NARROW))
        shifted = builder.lshr(wide, _ints(NARROW, shift.literal_value))
        indices, result = builder.and_(shifted, _ints(NARROW, 15)), args[0]
        for lane in map(_INT, range(NARROW)):
            found = builder.extract_element(args[0], builder.extract_element(indices, lane))
            result = builder.insert_element(result, found, lane)
        return result

    return table(table, codes, types.intp, shift), emit


@_instruction
def total(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), *args, fastmath=("fast",))

    return types.float32(vector), emit


@_instruction
def largest(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", _FLOAT, *args)

    return types.float32(vector), emit


@_instruction
def exp(typing: Any, vector: Any) -> Any:
    """Arguments are clamped to -50..80, which keeps denormals out of later sums."""
    floats, ints = ir.VectorType(_FLOAT, vector.lanes), ir.VectorType(_INT, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def every(value: float) -> ir.Constant:
            return ir.Constant(floats, [value] * vector.lanes)

        def fma(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, "fmuladd", floats, a, b, c)

        x = args[0]
        for beyond, bound in (("<", every(-50.0)), (">", every(80.0))):
            x = builder.select(builder.fcmp_ordered(beyond, x, bound), bound, x)
        # exp(x) = 2**n * exp(r), with n whole and r within ±ln(2) / 2.
        n = _call(builder, "rint", floats, builder.fmul(x, every(1.4426950408889634)))
        r = fma(n, every(2.12194440e-4), fma(n, every(-0.693359375), x))
        series = every(1 / 5040)
        for factorial in (720, 120, 24, 6, 2, 1, 1):
            series = fma(series, r, every(1 / factorial))
        biased = builder.add(builder.fptosi(n, ints), _ints(vector.lanes, 127))
        power = builder.bitcast(builder.shl(biased, _ints(vector.lanes, 23)), floats)
        return builder.fmul(series, power)

    return vector(vector), emit


def _lanewise(function: Any, operation: Callable[[Any, Any, Any], Any]) -> None:
    @_instruction
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, signature, args: operation(builder, *args)

    @overload(function)
    def on_vectors(left, right):  # type: ignore[no-untyped-def]  # Numba compares annotations
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)


def _arithmetic(name: str) -> Callable[[Any, Any, Any], Any]:
    # "contract" lets a * b + c become one instruction.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


_lanewise(operator.add, _arithmetic("fadd"))
_lanewise(operator.iadd, _arithmetic("fadd"))
_lanewise(operator.sub, _arithmetic("fsub"))
_lanewise(operator.mul, _arithmetic("fmul"))
_lanewise(operator.truediv, _arithmetic("fdiv"))
_lanewise(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
