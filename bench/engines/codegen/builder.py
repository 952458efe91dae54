"""Emit LLVM IR as text, with constant folding, common subexpression elimination and loop-invariant code motion."""

import itertools
import operator
import struct
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from momentumscan.bench.engines.codegen import UnsupportedProgramError

BOOL, INT32, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)
_LLVM_TYPES = {BOOL: "i1", np.dtype(np.float32): "float", FLOAT64: "double"}
_LLVM_TYPES |= {np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}

type Operand = Value | float


class Target(NamedTuple):
    """What the IR is generated for. None of it affects results."""

    lane_count: int
    max_unrolled_size: int  # larger arrays are held in memory and processed by loops
    accumulator_count: int  # outputs of a reduction that one loop computes together


def _define_operator(
    opcodes: str, fold: Callable[[Any, Any], Any], is_reflected: bool = False
) -> Callable[["Value", Operand], "Value"]:
    """`opcodes` has the LLVM instruction for floats, for signed integers, and for unsigned integers and booleans."""
    floating, signed, unsigned = opcodes.split(",")
    by_kind, is_comparison = {"f": floating, "i": signed, "u": unsigned, "b": unsigned}, "cmp" in signed
    identity = {operator.add: 0, operator.mul: 1}.get(fold)

    def apply(self: "Value", other: Operand) -> "Value":
        builder, kind = self.builder, self.dtype.kind
        left, right = (self.coerce(other), self) if is_reflected else (self, self.coerce(other))
        if left.constant is not None and right.constant is not None:
            with np.errstate(all="ignore"):
                return builder.get_constant(fold(left.constant, right.constant), BOOL if is_comparison else self.dtype)
        if identity is not None and kind != "f" and identity in (left.constant, right.constant):
            return right if left.constant == identity else left
        return builder.emit(by_kind[kind] + " {0}, {1.name}", BOOL if is_comparison else self.dtype, left, right)

    return apply


@dataclass(eq=False, slots=True)
class Value:
    """An SSA value. It is *varying* if it can differ between lanes, and otherwise *uniform* and a scalar."""

    builder: "Builder"
    name: str
    dtype: np.dtype
    is_varying: bool = False
    depth: int = 0  # of the scope that defines it
    constant: Any = None

    @property
    def type(self) -> str:
        return self.builder.get_type(self.dtype, self.is_varying)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def coerce(self, other: Operand) -> "Value":
        """Return `other` with this value's dtype if it is a Python number."""
        return other if isinstance(other, Value) else self.builder.get_constant(other, self.dtype)

    __add__ = __radd__ = _define_operator("fadd,add,add", operator.add)
    __mul__ = __rmul__ = _define_operator("fmul,mul,mul", operator.mul)
    __sub__ = _define_operator("fsub,sub,sub", operator.sub)
    __rsub__ = _define_operator("fsub,sub,sub", operator.sub, is_reflected=True)
    __truediv__ = _define_operator("fdiv,,", operator.truediv)
    __rtruediv__ = _define_operator("fdiv,,", operator.truediv, is_reflected=True)
    __floordiv__ = _define_operator(",sdiv,udiv", lambda a, b: (a - np.fmod(a, b)) // b)  # truncates, as C does
    __mod__ = _define_operator(",srem,urem", np.fmod)
    __and__ = _define_operator(",and,and", operator.and_)
    __or__ = _define_operator(",or,or", operator.or_)
    __xor__ = _define_operator(",xor,xor", operator.xor)
    __lshift__ = _define_operator(",shl,shl", operator.lshift)
    __rshift__ = _define_operator(",ashr,lshr", operator.rshift)
    __lt__ = _define_operator("fcmp olt,icmp slt,icmp ult", operator.lt)
    __le__ = _define_operator("fcmp ole,icmp sle,icmp ule", operator.le)
    __gt__ = _define_operator("fcmp ogt,icmp sgt,icmp ugt", operator.gt)
    __ge__ = _define_operator("fcmp oge,icmp sge,icmp uge", operator.ge)
    equals = _define_operator("fcmp oeq,icmp eq,icmp eq", operator.eq)
    differs_from = _define_operator("fcmp une,icmp ne,icmp ne", operator.ne)

    def __neg__(self) -> "Value":
        return self.builder.emit("fneg {0}", self.dtype, self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ self.coerce(~self.dtype.type(0))

    def __abs__(self) -> "Value":
        return call_intrinsic("fabs", self) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def is_nan(self) -> "Value":
        return self.differs_from(self)

    def view(self, dtype: Any) -> "Value":
        """Reinterpret the bits."""
        dtype = np.dtype(dtype)
        if self.constant is not None:
            return self.builder.get_constant(self.constant.view(dtype), dtype)
        return self.builder.emit("bitcast {0} to {type}", dtype, self)

    def astype(self, dtype: Any) -> "Value":
        """Convert as C does: a float must be within the range of an integer `dtype`."""
        source, dtype = self.dtype, np.dtype(dtype)
        if dtype == source:
            return self
        if self.constant is not None:
            with np.errstate(all="ignore"):
                return self.builder.get_constant(self.constant.astype(dtype), dtype)
        if dtype == BOOL:
            return self.differs_from(0)
        is_wider = dtype.itemsize > source.itemsize or source == BOOL
        if source.kind == "f":
            opcode = {"f": "fpext" if is_wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[dtype.kind]
        elif dtype.kind == "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif is_wider:
            opcode = "sext" if source.kind == "i" else "zext"
        else:
            opcode = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return self.builder.emit(opcode + " {0} to {type}", dtype, self)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """At least one of the alternatives must be a `Value`."""
    example = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(example, Value)
    if_true, if_false = example.coerce(if_true), example.coerce(if_false)
    if condition.constant is not None or if_true.name == if_false.name:
        return if_true if condition.constant else if_false
    return example.builder.emit("select {0}, {1}, {2}", example.dtype, condition, if_true, if_false)


def clamp(value: Value, low: Operand, high: Operand) -> Value:
    """NaN stays NaN."""
    value = select(value < low, low, value)
    return select(value > high, high, value)


def call_intrinsic(name: str, *operands: Operand) -> Value:
    """Call an LLVM intrinsic whose operands and result have one type."""
    example = next(operand for operand in operands if isinstance(operand, Value))
    builder, dtype, values = example.builder, example.dtype, [example.coerce(operand) for operand in operands]
    value_type = builder.get_type(dtype, any(value.is_varying for value in values))
    suffix = f"v{builder.lane_count}" * value_type.startswith("<") + f"{'if'[dtype.kind == 'f']}{8 * dtype.itemsize}"
    builder.declarations[f"declare {value_type} @llvm.{name}.{suffix}({', '.join([value_type] * len(values))})"] = None
    arguments = ", ".join(f"{{{index}}}" for index in range(len(values)))
    return builder.emit(f"call {{type}} @llvm.{name}.{suffix}({arguments})", dtype, *values)


@dataclass(slots=True)
class _Scope:
    """A loop body or a branch. Pure instructions move up as far as the scope at `min_depth`."""

    min_depth: int
    workspace_offset: int
    lines: list[str] = field(default_factory=list)
    cache_keys: list[Hashable] = field(default_factory=list)


class Builder:
    """The body of one function. Control flow is structured, and the same in all lanes."""

    def __init__(self, target: Target) -> None:
        self.target, self.lane_count = target, target.lane_count
        self.declarations: dict[str, None] = {}  # an ordered set
        self.allocations: list[str] = []
        self.workspace_size = 0  # bytes that `%workspace` must point to
        self._scopes, self._counter = [_Scope(0, 0)], itertools.count()
        self._cache: dict[Hashable, Any] = {}
        self._types = {(dtype, False): name for dtype, name in _LLVM_TYPES.items()}
        for dtype, name in _LLVM_TYPES.items():
            self._types[dtype, True] = f"<{self.lane_count} x {name}>" if self.lane_count > 1 else name

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def lines(self) -> list[str]:
        """The instructions of the current scope."""
        return self._scopes[-1].lines

    def get_type(self, dtype: np.dtype, is_varying: bool = False) -> str:
        if (dtype, is_varying) not in self._types:
            raise UnsupportedProgramError(f"dtype {dtype}")
        return self._types[dtype, is_varying]

    def get_constant(self, number: Any, dtype: np.dtype) -> Value:
        self.get_type(dtype)
        constant = dtype.type(number)
        name = f"0x{struct.pack('>d', constant).hex()}" if dtype.kind == "f" else str(int(constant))
        return Value(self, name, dtype, constant=constant)

    def create_name(self) -> str:
        return f"v{next(self._counter)}"

    def define(self, instruction: str, dtype: np.dtype, is_varying: bool = False, depth: int | None = None) -> Value:
        """Append an instruction to the current scope. If it is pure, `depth` is the largest of its operands'."""
        key = None if depth is None else (instruction, dtype, is_varying)
        value: Value | None = self._cache.get(key)
        if value is None:
            depth = self.depth if depth is None else max(depth, self._scopes[-1].min_depth)
            value = Value(self, f"%{self.create_name()}", dtype, is_varying, depth)
            self._scopes[depth].lines.append(f"{value.name} = {instruction}")
            if key:
                self._store_in_cache(key, value, depth)
        return value

    def emit(self, template: str, dtype: np.dtype, *operands: Value) -> Value:
        """Emit a pure elementwise instruction. `template` has a field for each operand, and the result's `type`."""
        is_varying, depth = False, 0
        for operand in operands:
            is_varying, depth = is_varying or operand.is_varying, max(depth, operand.depth)
        if is_varying:
            operands = tuple(map(self.broadcast, operands))
        return self.define(template.format(*operands, type=self.get_type(dtype, is_varying)), dtype, is_varying, depth)

    def broadcast(self, value: Value) -> Value:
        """Return a varying copy of a uniform value."""
        if value.is_varying:
            return value
        if self.lane_count == 1:
            return Value(self, value.name, value.dtype, True, value.depth)
        if value.constant is not None:
            return Value(self, f"splat ({value})", value.dtype, True)
        poison, mask = f"{self.get_type(value.dtype, True)} poison", f"{self.get_type(INT32, True)} zeroinitializer"
        first = self.define(f"insertelement {poison}, {value}, i32 0", value.dtype, True, value.depth)
        return self.define(f"shufflevector {first}, {poison}, {mask}", value.dtype, True, value.depth)

    def extract_lane(self, value: Value, lane: int) -> Value:
        if self.lane_count == 1 or not value.is_varying:
            return Value(self, value.name, value.dtype, False, value.depth, value.constant)
        return self.define(f"extractelement {value}, i32 {lane}", value.dtype, False, value.depth)

    def count_lanes(self, mask: Value) -> Value:
        """Return the number of lanes in which `mask` is true, as a uniform value."""
        if self.lane_count == 1:
            return self.extract_lane(mask.astype(INT32), 0)
        bits = self.define(f"bitcast {self.broadcast(mask)} to i{self.lane_count}", INT64)
        padded = self.define(f"zext i{self.lane_count} {bits.name} to i64", INT64)
        return call_intrinsic("ctpop", padded).astype(INT32)

    def memoize[T](self, key: Hashable, create: Callable[[], T]) -> T:
        """Return what `create` gave for `key` in this scope or an enclosing one, calling it if necessary."""
        if key not in self._cache:
            self._store_in_cache(key, create(), self.depth)
        result: T = self._cache[key]
        return result

    def _store_in_cache(self, key: Hashable, value: object, depth: int) -> None:
        self._cache[key] = value
        self._scopes[depth].cache_keys.append(key)

    def reserve_workspace(self, byte_count: int) -> int:
        """Return an offset in the workspace, which is reserved until the current scope ends."""
        scope = self._scopes[-1]
        offset = scope.workspace_offset
        scope.workspace_offset += byte_count + -byte_count % 64
        self.workspace_size = max(self.workspace_size, scope.workspace_offset)
        return offset

    @contextmanager
    def _open_scope(self, hoists: bool) -> Iterator[None]:
        parent = self._scopes[-1]
        self._scopes.append(scope := _Scope(parent.min_depth if hoists else self.depth + 1, parent.workspace_offset))
        yield
        self._scopes.pop()
        parent.lines += scope.lines
        for key in scope.cache_keys:
            self._cache.pop(key, None)

    @contextmanager
    def open_loop(self, hoists: bool = True) -> Iterator[Callable[[Value], None]]:
        """Repeat the enclosed code. Yield a function that emits an exit, taken if its uniform argument is false."""
        header, end = self.create_name(), self.create_name()

        def exit_unless(condition: Value) -> None:
            body = self.create_name()
            self.lines.extend([f"br {condition}, label %{body}, label %{end}", f"{body}:"])

        with self._open_scope(hoists):
            self.lines.extend([f"br label %{header}", f"{header}:"])
            yield exit_unless
            self.lines.extend([f"br label %{header}", f"{end}:"])

    @contextmanager
    def open_branch(self, condition: Value) -> Iterator[None]:
        """Execute the enclosed code only if the uniform `condition` is true."""
        body, end = self.create_name(), self.create_name()
        with self._open_scope(hoists=False):
            self.lines.extend([f"br {condition}, label %{body}, label %{end}", f"{body}:"])
            yield
            self.lines.extend([f"br label %{end}", f"{end}:"])

    @contextmanager
    def open_range(self, stop: Value | int, hoists: bool = True) -> Iterator[Value]:
        """Yield the index of a loop from 0 to `stop`."""
        counter = Variable.holding(self.get_constant(0, INT64))
        with self.open_loop(hoists) as exit_unless:
            index = counter.load()
            exit_unless(index < stop)
            yield index
            counter.store(index + 1)

    @contextmanager
    def hoist_to(self, depth: int) -> Iterator[None]:
        """Emit the enclosed code, which must be pure, in the scope at `depth` or as near to it as is allowed."""
        scopes, depth = self._scopes, max(depth, self._scopes[-1].min_depth)
        self._scopes = scopes[: depth + 1]
        yield
        self._scopes = scopes


class Variable:
    """A mutable scalar. LLVM promotes it to a register."""

    def __init__(self, builder: Builder, dtype: np.dtype, is_varying: bool) -> None:
        self._builder, self._dtype, self._is_varying = builder, dtype, is_varying
        self._pointer, self._type = f"%{builder.create_name()}", builder.get_type(dtype, is_varying)
        builder.allocations.append(f"{self._pointer} = alloca {self._type}")

    @classmethod
    def holding(cls, value: Value, is_varying: bool = False) -> "Variable":
        variable = cls(value.builder, value.dtype, is_varying or value.is_varying)
        variable.store(value)
        return variable

    def load(self) -> Value:
        return self._builder.define(f"load {self._type}, ptr {self._pointer}", self._dtype, self._is_varying)

    def store(self, value: Value) -> None:
        assert self._is_varying or not value.is_varying
        value = self._builder.broadcast(value) if self._is_varying else value
        self._builder.lines.append(f"store {value}, ptr {self._pointer}")
