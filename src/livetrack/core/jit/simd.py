"""SIMD vectors of 16 float32 values, for kernels.

numba vectorises a plain loop only behind checks that no array overlaps another, and cannot keep a
vector in a register from one loop to the next. A `FloatVector` stays in registers. It behaves as a
float32 array under arithmetic, comparisons, `np.maximum` and `np.where`, and LLVM maps it to the
vector instructions of the processor. It exists inside kernels only.

The first parameter of each intrinsic is numba's typing context, which callers omit.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.np.unsafe.ndarray import to_fixed_tuple as to_fixed_tuple

from livetrack.core.arrays import BoolArray, Float32Array
from livetrack.core.jit.decorators import jitable

VECTOR_WIDTH = 16
type FloatVector = Float32Array
type MaskVector = BoolArray
"""Result of comparing vectors. Supports `&`, `|` and `~`."""


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element_type = element
        super().__init__(f"{VECTOR_WIDTH} x {element}")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, value_type: _VectorType) -> None:
        super().__init__(
            models,
            value_type,
            _create_ir_vector_type(models[value_type.element_type].get_value_type()),
        )


_FLOAT_VECTOR_TYPE = _VectorType(types.float32)
_MASK_VECTOR_TYPE = _VectorType(types.boolean)
_INT32 = ir.IntType(32)


@jitable
def allocate_aligned(row_count: int, column_count: int) -> Float32Array:
    """Return zeros of shape (row_count, column_count) that start on a cache line boundary."""
    padded = np.zeros(row_count * column_count + VECTOR_WIDTH, np.float32)
    start = -(np.int64(padded.ctypes.data) // 4) % VECTOR_WIDTH
    return padded[start : start + row_count * column_count].reshape(row_count, column_count)


@extending.intrinsic  # type: ignore[untyped-decorator]
def load_vector(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load consecutive elements as a `FloatVector`, without bounds checks.

    Args:
        array: Numeric array whose last axis is contiguous.
        index: Tuple that indexes the first element.
        count: Number of valid elements from `index` on. Further vector elements are 0.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = _create_ir_vector_type(context.get_data_type(array.dtype))
        address = _emit_element_pointer(context, builder, signature, values, value_type)
        alignment = array.dtype.bitwidth // 8
        result = cgutils.alloca_once(builder, value_type)
        with _emit_full_vector_branch(builder, values[2]) as (full, partial):
            with full:
                builder.store(builder.load(address, align=alignment), result)
            with partial:
                arguments = (
                    address,
                    _INT32(alignment),
                    _emit_prefix_mask(builder, values[2]),
                    value_type(None),
                )
                builder.store(
                    _emit_intrinsic_call(
                        builder,
                        f"masked.load.{_format_type_suffix(value_type)}.p0",
                        value_type,
                        *arguments,
                    ),
                    result,
                )
        return _emit_float32_cast(builder, builder.load(result), array.dtype)

    return _FLOAT_VECTOR_TYPE(array, index, types.intp), emit_code


@extending.intrinsic  # type: ignore[untyped-decorator]
def store_vector(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store a vector into consecutive elements, without bounds checks.

    Args:
        array: float32 array for a `FloatVector`, or uint8 array for a `MaskVector`.
        index: Tuple that indexes the first element.
        count: Maximum number of elements to write.
        vector: Values to write.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = _create_ir_vector_type(context.get_data_type(array.dtype))
        address = _emit_element_pointer(context, builder, signature, values, value_type)
        alignment = array.dtype.bitwidth // 8
        value = builder.zext(values[3], value_type) if vector == _MASK_VECTOR_TYPE else values[3]
        with _emit_full_vector_branch(builder, values[2]) as (full, partial):
            with full:
                builder.store(value, address, align=alignment)
            with partial:
                arguments = value, address, _INT32(alignment), _emit_prefix_mask(builder, values[2])
                _emit_intrinsic_call(
                    builder,
                    f"masked.store.{_format_type_suffix(value_type)}.p0",
                    ir.VoidType(),
                    *arguments,
                )

    return types.none(array, index, types.intp, vector), emit_code


@extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the cache. An out-of-bounds `index` is ignored."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_element_pointer(context, builder, signature, values, ir.IntType(8))
        read_access, max_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        _emit_intrinsic_call(
            builder, "prefetch.p0", ir.VoidType(), address, read_access, max_locality, data_cache
        )

    return types.none(array, index), emit_code


@extending.intrinsic  # type: ignore[untyped-decorator]
def pack_mask(_: Any, mask: Any) -> Any:
    """Return an integer whose bit k is element k of `mask`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(VECTOR_WIDTH)), ir.IntType(64))

    return types.int64(_MASK_VECTOR_TYPE), emit_code


@extending.intrinsic  # type: ignore[untyped-decorator]
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a `FloatVector` with `value` in every element."""
    return _FLOAT_VECTOR_TYPE(types.float32), lambda _, builder, __, values: _emit_broadcast(
        builder, values[0]
    )


def _create_ir_vector_type(element: Any) -> Any:
    return ir.VectorType(element, VECTOR_WIDTH)


def _format_type_suffix(value_type: Any) -> str:
    return f"v{VECTOR_WIDTH}{value_type.element.intrinsic_name}"


def _emit_intrinsic_call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    value_type = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}")
    return builder.call(function, values)


def _emit_broadcast(builder: Any, value: Any) -> Any:
    empty = _create_ir_vector_type(value.type)(ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, _create_ir_vector_type(_INT32)(None))


def _emit_element_pointer(
    context: Any, builder: Any, signature: Any, values: Any, pointee: Any
) -> Any:
    array_type, index_types = signature.args[:2]
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index_types, strict=True)
    index = [context.cast(builder, part, index_type, types.intp) for part, index_type in parts]
    array = context.make_array(array_type)(context, builder, values[0])
    address = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(address, pointee.as_pointer())


def _emit_full_vector_branch(builder: Any, count: Any) -> Any:
    # Masked loads and stores are slower than full ones on most processors.
    return builder.if_else(builder.icmp_signed(">=", count, count.type(VECTOR_WIDTH)), likely=True)


def _emit_prefix_mask(builder: Any, count: Any) -> Any:
    indices = _create_ir_vector_type(_INT32)(list(range(VECTOR_WIDTH)))
    return builder.icmp_signed("<", indices, _emit_broadcast(builder, builder.trunc(count, _INT32)))


def _emit_float32_cast(builder: Any, vector: Any, element: Any) -> Any:
    if element == types.float32:
        return vector
    convert_integer = builder.sitofp if getattr(element, "signed", False) else builder.uitofp
    convert = builder.fptrunc if element == types.float64 else convert_integer
    return convert(vector, _create_ir_vector_type(ir.FloatType()))


def _register_operator(
    function: Any, count: int, result: _VectorType, emit: Callable[..., Any]
) -> None:
    """Overload `function` for `count` arguments, each a vector or a scalar to broadcast."""

    def infer_type(*value_types: Any) -> _VectorType | None:
        return (
            result
            if any(isinstance(value_type, _VectorType) for value_type in value_types)
            else None
        )

    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if isinstance(value_type, _VectorType)
            else _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
            for value, value_type in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    # numba reads the number of arguments from the signature.
    typers = (
        lambda a: infer_type(a),
        lambda a, b: infer_type(a, b),
        lambda a, b, c: infer_type(a, b, c),
    )
    extending.type_callable(function)(lambda _: typers[count - 1])
    for value_types in itertools.product((_VectorType, types.Number), repeat=count):
        if _VectorType in value_types:
            extending.lower_builtin(function, *value_types)(lower_call)


def _create_arithmetic_emitter(name: str) -> Callable[..., Any]:
    # A product and a sum may fuse, but nothing is reordered.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _create_comparison_emitter(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _op in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(
        getattr(operator, _name), 2, _FLOAT_VECTOR_TYPE, _create_arithmetic_emitter(_op)
    )
    _register_operator(
        getattr(operator, f"i{_name}"), 2, _FLOAT_VECTOR_TYPE, _create_arithmetic_emitter(_op)
    )
for _name, _op in {"lt": "<", "gt": ">", "ge": ">="}.items():
    _register_operator(
        getattr(operator, _name), 2, _MASK_VECTOR_TYPE, _create_comparison_emitter(_op)
    )
_register_operator(operator.and_, 2, _MASK_VECTOR_TYPE, ir.IRBuilder.and_)
_register_operator(operator.or_, 2, _MASK_VECTOR_TYPE, ir.IRBuilder.or_)
_register_operator(
    operator.invert,
    1,
    _MASK_VECTOR_TYPE,
    lambda builder, a: builder.xor(a, _emit_broadcast(builder, cgutils.true_bit)),
)
_register_operator(np.where, 3, _FLOAT_VECTOR_TYPE, ir.IRBuilder.select)
_register_operator(
    np.maximum,
    2,
    _FLOAT_VECTOR_TYPE,
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
)
