"""Numba's compiler, changed to call `heap.check` before each access to memory.

Every load and store is made through one LLVM builder, whether it comes from indexing, from a
record or from an intrinsic. So replacing the builder checks them all, and no kernel has to help.
"""

from pathlib import Path
from typing import Any

from llvmlite import ir
from numba.core import cgutils, compiler, typed_passes
from numba.core.compiler_machinery import register_pass

from stoker.native.memory import WORD
from stoker.native.operators import OperatorLower

# Functions that touch a buffer: which of their arguments are buffers, and which is the length.
_BUFFERS = {
    "llvm.memcpy": ((0, 1), 2),
    "llvm.memmove": ((0, 1), 2),
    "llvm.memset": ((0,), 2),
    "memcmp": ((0, 1), 2),
    "memcpy": ((0, 1), 2),
    "memmem": ((0,), 1),
    "memmove": ((0, 1), 2),
    "memset": ((0,), 2),
    "pread": ((1,), 2),
    "read": ((1,), 2),
}


class _CheckingBuilder(ir.IRBuilder):  # type: ignore[misc]
    """A builder of LLVM instructions that puts a check before those that touch memory."""

    def __init__(self, block: Any, lower: Any) -> None:
        super().__init__(block)
        self._lower = lower
        self._outer_kernel = None

    def enter_kernel(self, name: str) -> None:
        """Have messages name this kernel until the function returns."""
        self._outer_kernel = self._call_heap("enter", self._text(name))

    def ret(self, value: Any) -> Any:
        if self._outer_kernel is not None:
            self._call_heap("enter", self._outer_kernel)
        return super().ret(value)

    def load(self, pointer: Any, *others: Any, **options: Any) -> Any:
        self._check_value(pointer, options.get("typ") or pointer.type.pointee)
        return super().load(pointer, *others, **options)

    def load_atomic(self, pointer: Any, *others: Any, **options: Any) -> Any:
        self._check_value(pointer, options.get("typ") or pointer.type.pointee)
        return super().load_atomic(pointer, *others, **options)

    def store(self, value: Any, pointer: Any, *others: Any, **options: Any) -> Any:
        self._check_value(pointer, value.type)
        return super().store(value, pointer, *others, **options)

    def store_atomic(self, value: Any, pointer: Any, *others: Any, **options: Any) -> Any:
        self._check_value(pointer, value.type)
        return super().store_atomic(value, pointer, *others, **options)

    def cmpxchg(self, pointer: Any, expected: Any, *others: Any, **options: Any) -> Any:
        self._check_value(pointer, expected.type)
        return super().cmpxchg(pointer, expected, *others, **options)

    def atomic_rmw(self, kind: str, pointer: Any, value: Any, *others: Any, **options: Any) -> Any:
        self._check_value(pointer, value.type)
        return super().atomic_rmw(kind, pointer, value, *others, **options)

    def call(self, function: Any, arguments: Any, *others: Any, **options: Any) -> Any:
        # LLVM's own functions end in the types that they take.
        name = function.name.partition(".p0")[0] if isinstance(function, ir.Function) else ""
        if name in ("malloc", "free"):
            return self._call_heap(name, *arguments)
        if name in _BUFFERS:
            buffers, length = _BUFFERS[name]
            for buffer in buffers:
                self._check(arguments[buffer], arguments[length])
        return super().call(function, arguments, *others, **options)

    def _check_value(self, pointer: Any, kind: Any) -> None:
        if not _is_a_variable(pointer):
            # A vector of three numbers is not padded to four.
            count, each = (kind.count, kind.element) if _is_vector(kind) else (1, kind)
            self._check(pointer, WORD(count * self._lower.context.get_abi_sizeof(each)))

    def _check(self, start: Any, count: Any) -> None:
        line = self._lower.loc
        place = f"{self._lower.fndesc.qualname} ({Path(line.filename).name}:{line.line})"
        self._call_heap("check", start, count, self._text(place))

    def _call_heap(self, name: str, *arguments: Any) -> Any:
        words = [
            self.ptrtoint(each, WORD) if each.type.is_pointer else self.zext(each, WORD)
            for each in arguments
        ]
        kind = ir.FunctionType(WORD, [WORD] * len(words))
        function = cgutils.get_or_insert_function(self.module, kind, f"stoker_checked_{name}")
        return super().call(function, words)

    def _text(self, text: str) -> Any:
        return self._lower.context.insert_const_string(self.module, text)


def _is_vector(kind: Any) -> bool:
    return isinstance(kind, ir.VectorType)


def _is_a_variable(pointer: Any) -> bool:
    """Whether `pointer` leads into the stack or a global, where no check could fail."""
    while isinstance(pointer, ir.GEPInstr | ir.CastInstr):
        pointer = pointer.operands[0]
    return isinstance(pointer, ir.AllocaInstr | ir.GlobalValue)


class _CheckingLower(OperatorLower):
    """What turns one function into LLVM instructions, here with the checking builder."""

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = _CheckingBuilder(self.entry_block, self)
        self.call_helper = self.call_conv.init_call_helper(self.builder)
        # Numba sets the first flag for a `Kernel`, and clears the second for `jit`.
        if self.flags.no_compile or not self.flags.no_cpython_wrapper:
            function = self.func_ir.func_id.func
            self.builder.enter_kernel(f"{function.__module__}.{function.__name__}")


@register_pass(mutates_CFG=True, analysis_only=False)
class _CheckingPass(typed_passes.NativeLowering):  # type: ignore[misc]
    """The step of Numba's compiler that uses `_CheckingLower`."""

    _name = "stoker_checking_lowering"
    lowering_class = _CheckingLower


class CheckingCompiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's usual steps, with `_CheckingPass` in place of its own."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_CheckingPass if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]
