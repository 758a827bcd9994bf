"""A short Numba pipeline for package code, which allocates nothing and is called only from compiled code.

A training loop is a few hundred small functions. Numba would optimize and generate machine code for each,
and again inside each of its callers. Here a function is only translated to LLVM IR, and the entry point
optimizes all of them once.
"""

from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import compiler, ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import CompilerPass, FunctionPass, PassManager, register_pass
from numba.core.registry import CPUDispatcher


@register_pass(mutates_CFG=False, analysis_only=False)
class _UseUnsignedIndices(FunctionPass):
    """Declares a variable index to be non-negative. LLVM does not vectorize a loop that may wrap an index."""

    _name = "pg_agents_use_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: compiler.StateDict) -> bool:
        for node, signature in list(state.calltypes.items()):
            if isinstance(node, ir.SetItem) or getattr(node, "op", None) == "getitem":
                container, _, *value = signature.args
                if (
                    isinstance(container, types.Array)
                    and type(state.typemap[node.index.name]) is types.Integer
                ):
                    del state.calltypes[node]  # the map rejects a key that it already has
                    state.calltypes[node] = signature.replace(args=(container, types.uint64, *value))
        return True


# Omitted: context managers, closures, array expressions, literal propagation, and the insertion of `del`
# statements, which only release references.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    _UseUnsignedIndices,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class PackageDispatcher(CPUDispatcher):
    """Compiles a package function without reference counts or bounds checks."""

    def __init__(self, function: FunctionType, options: dict[str, Any]) -> None:
        options = {**options, "nopython": True, "_nrt": False, "boundscheck": False}
        super().__init__(function, targetoptions=options, pipeline_class=_PackageCodeCompiler)

    def get_call_template(self, args: tuple, keywords: dict) -> Any:
        # Numba would compile once for each literal value. Inlining propagates those constants anyway.
        return super().get_call_template([*map(types.unliteral, args)], keywords)


class _PackageCodeCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = _DeferredLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        # Python never calls the function, so any distinct builtin can be its key in Numba's tables.
        state.targetctx.get_executable = lambda *_: [].copy
        pipeline = _UncheckedPassManager("nopython")
        for compiler_pass in _PASSES:
            pipeline.add_pass(compiler_pass, compiler_pass.name())
        pipeline.finalize()
        return [pipeline]


class _UncheckedPassManager(PassManager):
    """Runs each pass without the events, timers and consistency checks that Numba adds around it."""

    def _runPass(self, index: int, compiler_pass: CompilerPass, state: compiler.StateDict) -> None:
        compiler_pass.run_pass(state)


class _DeferredLibrary(JITCodeLibrary):
    """Holds one function's IR. It is linked with its callees only when an ordinary library requests it."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        deferred_libraries = [self]
        other_libraries: dict[JITCodeLibrary, None] = {}
        for library in deferred_libraries:
            for callee in library._linking_libraries:
                if not isinstance(callee, _DeferredLibrary):
                    other_libraries[callee] = None
                elif callee not in deferred_libraries:
                    deferred_libraries.append(callee)
        module = _link_modules([library._final_module for library in deferred_libraries])
        for library in other_libraries:  # last, because the linker drops their unreferenced functions
            module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        # Simplify each function once, before inlining copies it to every call site.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())
        return module


def _link_modules(modules: list[llvm.ModuleRef]) -> llvm.ModuleRef:
    """Link copies of `modules` in a balanced tree: the cost of each link grows with its destination."""
    if len(modules) == 1:
        return modules[0].clone()
    destination = _link_modules(modules[: len(modules) // 2])
    destination.link_in(_link_modules(modules[len(modules) // 2 :]))
    return destination
