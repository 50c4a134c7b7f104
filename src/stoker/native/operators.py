"""Looks up each operator once for each pair of plain types.

Numba tries dozens of rules for every `+` and `<` in a function, and does so several times.
"""

import functools
import operator
from typing import Any

from numba import types
from numba.core import lowering

_PLAIN = (types.Number, types.Boolean, types.CPointer)
# A power is left out, because Numba compiles it in other ways for a constant exponent.
_OPERATORS = {getattr(operator, name) for name in operator.__all__} - {operator.pow, operator.ipow}


def _is_plain(function: Any, arguments: Any) -> bool:
    """`function` is one of Python's, or Numba's type for it."""
    function = function.typing_key if isinstance(function, types.Function) else function
    return function in _OPERATORS and all(isinstance(each, _PLAIN) for each in arguments)


@functools.cache
def _signature(context: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    return context.resolve_function_type(function, arguments, {})


class OperatorTyping:
    """Numba's typing context, with a memory for the signatures of operators."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if not _is_plain(function, arguments):
            return self._context.resolve_function_type(function, arguments, keywords)
        return _signature(self._context, function, tuple(arguments))


class OperatorLower(lowering.Lower):  # type: ignore[misc]
    """What turns one function into LLVM instructions, here with that memory."""

    def lower_binop(self, result: Any, expression: Any, function: Any) -> Any:
        context, signature = self.context, self.fndesc.calltypes[expression]
        if not _is_plain(function, signature.args):
            return super().lower_binop(result, expression, function)
        typing = context.typing_context
        kind = typing.resolve_value_type(function)
        emit = context.get_function(kind, _signature(typing, kind, signature.args))
        operands = [
            context.cast(self.builder, self.loadvar(each.name), self.typeof(each.name), wanted)
            for each, wanted in zip((expression.lhs, expression.rhs), signature.args, strict=True)
        ]
        value = emit(self.builder, operands)
        return context.cast(self.builder, value, signature.return_type, result)
