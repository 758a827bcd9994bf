"""The Numba pipeline for user code."""

import dis
import random
from types import CodeType, FunctionType

import numpy as np
from numba import types
from numba.core import compiler, errors, ir
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass
from numba.core.typed_passes import NopythonRewrites, NopythonTypeInference
from numba.core.untyped_passes import ReconstructSSA

from pg_agents.jit.diagnostics import (
    create_explained_error,
    describe_bad_assignment,
    describe_read_only_attribute,
    locate_error,
)
from pg_agents.jit.rewrites import RewriteUserCode
from pg_agents.jit.struct_types import Storage, StructType
from pg_agents.jit.value_types import can_assign


class UserCodeCompiler(compiler.Compiler):
    """Rejects code that Numba would run differently from Python, and gives every error a location."""

    def define_pipelines(self) -> list[PassManager]:
        [pipeline] = super().define_pipelines()
        pipeline.add_pass_after(RewriteUserCode, ReconstructSSA)
        pipeline.add_pass_after(_ValidateUserCode, NopythonTypeInference)
        # Fused array expressions skip the rounding of intermediate float32 arrays.
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] is not NopythonRewrites]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        try:
            _validate_bytecode(function.__code__)
            return super().compile_extra(function)
        except errors.ForceLiteralArg:  # a request to compile again with other argument types
            raise
        except Exception as error:  # unsupported code also raises NotImplementedError, KeyError and others
            raise errors.TypingError(locate_error(error, function)) from error


@register_pass(mutates_CFG=False, analysis_only=True)
class _ValidateUserCode(AnalysisPass):
    _name = "pg_agents_validate_user_code"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: compiler.StateDict) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                if message := _find_statement_error(statement, state.typemap):
                    raise create_explained_error(message, statement.loc)
        return False


def _validate_bytecode(code: CodeType) -> None:
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if name == "LOAD_SUPER_ATTR":
            message = f"super() does not compile: write BaseClass.{argument}(self, ...)"
        elif name == "STORE_GLOBAL" or (name == "STORE_DEREF" and argument in code.co_freevars):
            message = f"the outer variable {argument} cannot be assigned: keep it in an attribute"
        elif isinstance(argument, CodeType) and argument.co_name == "<genexpr>":
            message = "a generator expression does not compile: write a list comprehension or a for loop"
        else:
            continue
        raise create_explained_error(message, ir.Loc(code.co_filename, instruction.line_number))


def _find_statement_error(statement: ir.Stmt, typemap: dict[str, types.Type]) -> str | None:
    """Numba converts a value to the type of its destination without an error, even if that truncates it."""
    if isinstance(statement, ir.SetAttr) and isinstance(owner := typemap[statement.target.name], StructType):
        field, value_type = owner.fields.get(statement.attr), typemap[statement.value.name]
        if field is None or field.storage not in (Storage.SCALAR, Storage.BOXED):
            return describe_read_only_attribute(statement.attr)
        if not can_assign(value_type, field.type):
            return describe_bad_assignment(statement.attr, value_type, field.type)
    elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
        container, value_type = typemap[statement.target.name], typemap[statement.value.name]
        if isinstance(container, types.List) and not any(
            can_assign(value_type, each) for each in (container.dtype, container)
        ):
            return describe_bad_assignment("an item of the list", value_type, container.dtype)
    elif isinstance(statement, ir.Assign):
        value_type = typemap[statement.target.name]
        if isinstance(value_type, types.List) and getattr(statement.value, "op", None) == "getattr":
            # Appending a float widens the variable's item type, but not the attribute's.
            owner, name = typemap[statement.value.value.name], statement.value.attr
            if (
                isinstance(owner, StructType)
                and name in owner.fields
                and value_type.dtype != owner.fields[name].type.dtype
            ):
                return describe_bad_assignment(name, value_type, owner.fields[name].type)
        function = getattr(value_type, "typing_key", None)
        if isinstance(getattr(function, "__self__", None), random.Random | np.random.RandomState):
            return "a global generator would ignore the seed: use rng"
    return None
