"""Compiles a helper only as far as its callers need.

Numba turns each function into machine code, and then does so again inside each caller, and each
caller's caller. Nothing runs a helper's own machine code, so none is made.
"""

from typing import Any

from numba.core import codegen


class _HelperLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only ever linked into other code."""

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


def for_linking(compiler: Any) -> Any:
    """A Numba pipeline like `compiler`, for helpers."""

    class HelperCompiler(compiler):  # type: ignore[misc]
        """The pipeline that lowers a function into a `_HelperLibrary`."""

        def define_pipelines(self) -> Any:
            state = self.state
            state.library = _HelperLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            return super().define_pipelines()

    return HelperCompiler
