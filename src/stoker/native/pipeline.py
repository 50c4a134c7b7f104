"""Numba's compiler without the work that Stoker's own kernels and helpers do not need.

Users wait for it before their first batch. Their own functions go through Numba's usual steps.
"""

import inspect
from typing import Any

from numba.core import codegen, compiler, targetconfig, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass

from stoker.native.operators import OperatorLower, OperatorTyping

# These serve `with`, `raise`, `literal_unroll` and arithmetic on arrays.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.RewriteDynamicRaises,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)
_NESTING_PASSES = (untyped_passes.InlineClosureLikes, untyped_passes.MakeFunctionToJitFunction)


class _HelperLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only ever linked into a kernel, and optimised there.

    Numba would optimise it and make its machine code, and then do both again in each caller.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        """Numba asks for it to store the address of a Python object in the machine code."""
        return self

    def set_env(self, name: str, environment: Any) -> None:
        pass


@register_pass(mutates_CFG=True, analysis_only=False)
class _Inference(typed_passes.NopythonTypeInference):  # type: ignore[misc]
    """Numba's type inference, which also compiles the helpers that a function calls."""

    _name = "stoker_inference"

    def run_pass(self, state: Any) -> Any:
        # Numba compiles a helper again for callers whose flags differ, even in these.
        flags = state.flags.copy()
        flags.no_compile, flags.no_cfunc_wrapper, flags.no_cpython_wrapper = False, True, True
        usual, state.typingctx = state.typingctx, OperatorTyping(state.typingctx)
        try:
            with targetconfig.ConfigStack().enter(flags):
                return super().run_pass(state)
        finally:
            state.typingctx = usual


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """The step of Numba's compiler that writes LLVM instructions."""

    _name = "stoker_lowering"
    lowering_class = OperatorLower


_REPLACED_PASSES = {
    typed_passes.NopythonTypeInference: _Inference,
    typed_passes.NativeLowering: _Lowering,
}


def lean(usual: type[compiler.Compiler], is_helper: bool) -> type[compiler.Compiler]:
    """The pipeline `usual`, cut down for a kernel or for a helper."""

    class LeanCompiler(usual):  # type: ignore[misc]
        """The steps that Stoker's code needs."""

        def define_pipelines(self) -> list[Any]:
            state = self.state
            if is_helper:
                name = state.func_id.func_qualname
                state.library = _HelperLibrary(state.targetctx.codegen(), name)
            has_nested_functions = any(map(inspect.iscode, state.func_id.code.co_consts))
            unused = _UNUSED_PASSES + (() if has_nested_functions else _NESTING_PASSES)
            (pipeline,) = super().define_pipelines()
            pipeline.passes = [
                (_REPLACED_PASSES.get(step, step), description)
                for step, description in pipeline.passes
                if step not in unused
            ]
            pipeline.finalize()
            return [pipeline]

    return LeanCompiler
