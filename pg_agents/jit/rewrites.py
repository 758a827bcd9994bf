"""Rewrites the untyped IR of user code, so that it has the semantics of Python and NumPy 2."""

import math
import operator
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import ir
from numba.core.base import BaseContext
from numba.core.compiler import StateDict
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype

from pg_agents.jit.diagnostics import create_explained_error, describe_bad_assignment
from pg_agents.jit.struct_types import Field, Storage, StructListType, StructType
from pg_agents.jit.value_types import can_assign

_PROMOTING_OPERATORS = {
    getattr(operator, prefix + name)
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")
    for prefix in ("", "i")
} | {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
# Builtins, and methods of a generator, whose scalar result is a Python scalar.
_PYTHON_SCALAR_FUNCTIONS = ("float", "int", "len", "normal", "random", "standard_normal", "uniform")


@register_pass(mutates_CFG=False, analysis_only=False)
class RewriteUserCode(FunctionPass):
    """Runs on IR in SSA form, before dead branches are pruned."""

    _name = "pg_agents_rewrite_user_code"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        rewriter = _Rewriter(state.func_ir, state.args)
        for block in state.func_ir.blocks.values():
            rewriter.rewrite_block(block)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Rewriter:
    def __init__(self, function_ir: ir.FunctionIR, argument_types: tuple[types.Type, ...]) -> None:
        self._function_ir, self._argument_types = function_ir, argument_types
        function_ir._definitions = build_definitions(function_ir.blocks)
        self._statements: list[ir.Stmt] = []

    def rewrite_block(self, block: ir.Block) -> None:
        self._statements = []
        for statement in block.body:
            if isinstance(statement, ir.SetAttr):
                self._rewrite_setattr(statement)
            elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
                self._rewrite_expression(statement)
            self._statements.append(statement)
        block.body = self._statements

    def _rewrite_expression(self, statement: ir.Assign) -> None:
        expression = statement.value
        if expression.op == "getattr":
            field = self._find_field(expression.value, expression.attr)
            if field and field.storage is Storage.CONSTANT and field.constant is None:
                statement.value = ir.Const(None, statement.loc)  # so that `is None` prunes a branch
        elif expression.op in ("binop", "inplace_binop") and expression.fn in _PROMOTING_OPERATORS:
            left, right = expression.lhs, expression.rhs
            if self._is_python_scalar(left) and not self._is_python_scalar(right):
                expression.lhs = self._emit_call(_match_precision, left, right)
            elif self._is_python_scalar(right) and not self._is_python_scalar(left):
                expression.rhs = self._emit_call(_match_precision, right, left)

    def _rewrite_setattr(self, statement: ir.SetAttr) -> None:
        field = self._find_field(statement.target, statement.attr)
        if field and field.storage is Storage.BOXED:
            current = self._emit(
                ir.Expr.getattr(statement.target, statement.attr, statement.loc), statement.target
            )
            definition = self._get_definition(statement.value)
            if (
                isinstance(field.type, types.List)
                and getattr(definition, "op", None) == "build_list"
                and not definition.items
            ):
                # Numba cannot infer the item type of `[]` from the attribute that it is assigned to.
                empty_list = self._emit_call(_create_empty_like, current)
                for index, earlier in enumerate(self._statements):
                    if getattr(earlier, "value", None) is definition:
                        self._statements.append(self._statements.pop(index))
                        earlier.value = empty_list
                        break
            name = self._emit(ir.Const(statement.attr, statement.loc), statement.target)
            statement.value = self._emit_call(_convert_like, statement.value, current, name)

    def _get_definition(self, variable: ir.Var) -> Any:
        return guard(get_definition, self._function_ir, variable)

    def _find_struct_type(self, variable: ir.Var) -> types.Type | None:
        definition = self._get_definition(variable)
        if isinstance(definition, ir.Arg):
            return self._argument_types[definition.index]
        if getattr(definition, "op", None) == "getattr":
            field = self._find_field(definition.value, definition.attr)
            return field and field.type
        if getattr(definition, "op", None) in ("getitem", "static_getitem"):
            container = self._find_struct_type(definition.value)
            return container.item_type if isinstance(container, StructListType) else None
        return None

    def _find_field(self, variable: ir.Var, name: str) -> Field | None:
        owner = self._find_struct_type(variable)
        return owner.fields.get(name) if isinstance(owner, StructType) else None

    def _is_python_scalar(self, variable: ir.Var) -> bool:
        """Whether a variable is known to be a Python `int` or `float` when the function runs uncompiled."""
        definition = self._get_definition(variable)
        if isinstance(definition, ir.Const | ir.Global | ir.FreeVar):
            return type(definition.value) in (int, float)
        match getattr(definition, "op", None):
            case "binop":
                return self._is_python_scalar(definition.lhs) and self._is_python_scalar(definition.rhs)
            case "unary":
                return self._is_python_scalar(definition.value)
            case "getattr":
                if field := self._find_field(definition.value, definition.attr):
                    return field.is_python_scalar
                return type(self._find_static_value(variable)) in (int, float)
            case "call":
                callee = self._get_definition(definition.func)
                name = getattr(callee, "name" if isinstance(callee, ir.Global) else "attr", None)
                is_math = getattr(self._find_static_value(definition.func), "__self__", None) is math
                return is_math or name in _PYTHON_SCALAR_FUNCTIONS
        return False

    def _find_static_value(self, variable: ir.Var) -> object:
        """Return the value of a global, or of an attribute of a module or a class. Otherwise return None."""
        definition = self._get_definition(variable)
        if isinstance(definition, ir.Global | ir.FreeVar):
            return definition.value
        if getattr(definition, "op", None) != "getattr":
            return None
        owner = self._find_struct_type(definition.value)
        if isinstance(owner, StructType):
            return None if definition.attr in owner.fields else owner.get_member(definition.attr)
        return getattr(self._find_static_value(definition.value), definition.attr, None)

    def _emit(self, value: Any, neighbour: ir.Var) -> ir.Var:
        variable = neighbour.scope.make_temp(neighbour.loc)
        self._statements.append(ir.Assign(value, variable, neighbour.loc))
        return variable

    def _emit_call(self, function: Any, *arguments: ir.Var) -> ir.Var:
        location = arguments[0].loc
        callee = self._emit(ir.Global(function.__name__, function, location), arguments[0])
        return self._emit(ir.Expr.call(callee, arguments, (), location), arguments[0])


@intrinsic
def _match_precision(typing_context: Context, scalar: types.Type, other: types.Type) -> Any:
    """In NumPy, a Python scalar takes the precision of a float32 operand. In Numba, it does not."""
    is_float32 = types.float32 in (other, getattr(other, "dtype", None)) and not isinstance(
        other, types.List | types.BaseTuple
    )
    result_type = types.float32 if is_float32 and isinstance(scalar, types.Number) else scalar

    def generate(
        context: BaseContext, builder: llvm_ir.IRBuilder, signature: Signature, args: tuple
    ) -> llvm_ir.Value:
        return context.cast(builder, args[0], scalar, result_type)

    return result_type(scalar, other), generate


@intrinsic
def _is_reference_counted(typing_context: Context, array: types.Array) -> Any:
    def generate(
        context: BaseContext, builder: llvm_ir.IRBuilder, signature: Signature, args: tuple
    ) -> llvm_ir.Value:
        meminfo = context.make_array(array)(context, builder, args[0]).meminfo
        return builder.icmp_unsigned("!=", meminfo, meminfo.type(None))

    return types.boolean(array), generate


def _create_empty_like(items: list) -> list:
    return items[:0]


overload(_create_empty_like, strict=False)(lambda items: _create_empty_like)


def _convert_like(value: Any, current: Any, name: str) -> Any:
    """Return `value` as the type of `current`, which is the value of the attribute `name`."""


@overload(_convert_like, prefer_literal=True, strict=False)
def _overload_convert_like(value: types.Type, current: types.Type, name: types.Type) -> Any:
    if not isinstance(name, types.StringLiteral):
        return None
    if not can_assign(value, current):
        raise create_explained_error(describe_bad_assignment(name.literal_value, value, current))
    if isinstance(current, types.Array):
        dtype = as_dtype(current.dtype)
        if value == current:
            # An array without a reference count is a buffer that the training loop reuses.
            return lambda value, current, name: value if _is_reference_counted(value) else value.copy()
        return lambda value, current, name: value.copy().astype(dtype)
    if isinstance(current, types.List) and value.dtype != current.dtype:

        def convert_list(value: Any, current: Any, name: str) -> Any:
            items = current[:0]
            for item in value:
                items.append(_convert_like(item, _get_item_prototype(current), name))
            return items

        return convert_list
    return lambda value, current, name: _cast_like(value, current)


@intrinsic
def _get_item_prototype(typing_context: Context, items: types.List) -> Any:
    """Return a zero-filled value of the item type."""
    return items.dtype(items), lambda context, *_: context.get_constant_null(items.dtype)


@intrinsic
def _cast_like(typing_context: Context, value: types.Type, current: types.Type) -> Any:
    def generate(
        context: BaseContext, builder: llvm_ir.IRBuilder, signature: Signature, args: tuple
    ) -> llvm_ir.Value:
        result = context.cast(builder, args[0], value, current)
        context.nrt.incref(builder, current, result)
        return result

    return current(value, current), generate
