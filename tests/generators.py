"""Which functions of a file are generators, whose resumptions cProfile counts as calls."""

import inspect
from functools import cache


@cache
def generator_lines(file):
    codes = [compile(file.read_text(), file, "exec")]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return {code.co_firstlineno for code in codes if code.co_flags & inspect.CO_GENERATOR}
