"""Shortens C++ names to what a person would search the source for."""

import functools
import re

import pycxxfilt

LAMBDA = "{lambda}"

_NOISE = re.compile(r" \[with .*| \[clone .*| \(\.[\w.]+\)$|\[abi:\w+\]|\{anonymous\}::|\(anonymous namespace\)::")
# As LLVM's demangler, GCC's and clang's __PRETTY_FUNCTION__ open a lambda's name.
_LAMBDA_OPENING = re.compile(r"'lambda\d*'|\$_\d+")
_OPERATOR = re.compile(r"operator ?(\(\)|\[\]|->|<=>|<<=?|>>=?|[<>]=?|new|delete)")
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>( mutable$)?|\([^<>()]*\)( (const|volatile|mutable|noexcept|&&?))*")
# std::function calls a lambda through this, with the lambda's body inlined.
_FUNCTION_HANDLER = re.compile(r"std::_Function_handler<(.*)>::_M_invoke\(")


def demangled(symbol: str) -> str:
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


@functools.lru_cache(maxsize=1 << 16)
def shortened(name: str) -> str:
    """Without the return type, template arguments, parameters and the onnxruntime namespace."""
    name = _NOISE.sub("", name)
    if handler := _FUNCTION_HANDLER.match(name):
        name = handler[1]
    name = _LAMBDA_OPENING.sub(LAMBDA, name).replace("<lambda(", f"{LAMBDA}<(")
    # An operator's own brackets would unbalance the rest, so it waits aside.
    operators = _OPERATOR.findall(name)
    numbers = iter(range(len(operators)))
    name = _OPERATOR.sub(lambda _: f"@{next(numbers)}", name)
    replaced = 1
    while replaced:
        name, replaced = _INNERMOST_BRACKETS.subn("", name)
    name = name.rstrip().rpartition(" ")[2].lstrip("*&")
    name = re.sub(r"@(\d+)", lambda number: _operator_name(operators[int(number[1])]), name)
    return name.replace(f"{LAMBDA}::operator()", LAMBDA).replace("onnxruntime::", "")


def _operator_name(symbol: str) -> str:
    return f"operator {symbol}" if symbol.isalpha() else f"operator{symbol}"


def last_part(name: str) -> str:
    return name.rpartition("::")[2]
