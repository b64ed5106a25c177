"""Programs of functions with random signatures. Their callers print what they pass and what they get back."""

import json
import struct
from collections import defaultdict
from typing import NamedTuple

_HEAD = r"""
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
enum colour { RED, GREEN = 7, BLUE = -2 };
typedef const unsigned short port;
typedef float four __attribute__((vector_size(16)));
static volatile long double sink;
static void *volatile escaped;
static void say(const char *function, const char *name, char kind, long double value, const void *pointer) {
    printf("%s %s %c ", function, name, kind);
    if (kind == 's') printf("%s\n", (const char *)pointer);
    else if (kind == 'p') printf("%llu\n", (unsigned long long)(uintptr_t)pointer);
    else printf(kind == 'f' || kind == 'd' ? "%.17Lg\n" : "%.0Lf\n", value);
}
"""
_CLASSES = """
struct Owner { long a; ~Owner() { sink = 1; } };
struct Copied { int a; Copied() {} Copied(const Copied &) { sink = 2; } };
struct Virtual { virtual void f() {} };
struct Holder { Owner inner; };
struct Derived : Copied { float b; };
struct Defaulted { double a; long b; Defaulted() = default; Defaulted(const Defaulted &) = default;
                   ~Defaulted() = default; static int shared; };
struct Built { int a; Built() : a(1) {} Built(int) {} };
struct Empty {};
struct OverEmpty : Empty { double a; };
typedef void (Built::*Method)();
typedef int Built::*Member;
#include <string>
#include <string_view>
#include <vector>
typedef std::vector<int> Vector;
"""
_CLASS_NAMES = [
    "Owner",
    "Copied",
    "Virtual",
    "Holder",
    "Derived",
    "Defaulted",
    "Built",
    "Empty",
    "OverEmpty",
    "Method",
    "Member",
    "Vector",
]
_CLASS_NAMES += ["std::string", "std::string_view"]
_INTEGERS = {"signed char": -8, "uint8_t": 8, "short": -16, "port": 16, "int": -32, "unsigned": 32}
_INTEGERS |= {"long": -64, "size_t": 64, "__int128": -64}
_OTHERS = {"bool": "b", "char": "c", "enum colour": "e", "float": "f", "double": "d", "long double": "d"}
_OTHERS |= {"const char *": "s", "int *": "p"}
_KINDS = dict.fromkeys(_INTEGERS, "i") | _OTHERS
_FIELDS = (
    "char {}|short {}|int {}|long {}|float {}|double {}|float {}[2]|char {}[3]|int {} : 5|long double {}"
)
_COLOURS = {0: "RED", 7: "GREEN", -2: "BLUE"}


class Generated(NamedTuple):
    source: str
    external: set  # The functions that are not static.
    used: set  # A function and a name, for the parameters that it uses as they were passed.


def _literal(chance, name):
    kind = _KINDS[name]
    if kind == "i":
        bits = _INTEGERS[name]
        number = chance.getrandbits(abs(bits))
        return f"({name}){number}ULL" if bits > 0 else f"({name}){number - (1 << -bits - 1)}LL"
    if kind in "fd":
        return f"({name}){chance.uniform(-1e6, 1e6)!r}"
    ranges = {"b": (0, 1), "c": (65, 90), "p": (1, 1 << 40)}
    if kind in ranges:
        return f"({name}){chance.randint(*ranges[kind])}L"
    return chance.choice(list(_COLOURS.values())) if kind == "e" else f'"text{chance.getrandbits(30)}"'


def _composites(chance):
    """Definitions, and the names of the types."""
    lines, names = [], ["four", "_Complex double", "_Complex float"]
    for number in range(12):
        choices = [*_FIELDS.split("|"), *(f"{name} {{}}" for name in names[3:5])]
        fields = [
            chance.choice(choices).format(f"m{index}") for index in range(chance.choice([1, 2, 2, 3, 4]))
        ]
        form = chance.choice(["struct"] * 5 + ["union", "struct __attribute__((packed))"])
        lines.append(f"typedef {form} {{ {'; '.join(fields)}; }} S{number};")
        names.append(f"S{number}")
    return lines, names


def _say(function, name, declared, variable):
    kind = _KINDS[declared]
    return f'say("{function}", "{name}", \'{kind}\', ' + (
        f"0, {variable});" if kind in "sp" else f"{variable}, 0);"
    )


def _body(chance, function, parameters, used):
    """It ignores some parameters, overwrites some at once, and takes the address of others."""
    first, later = [], []
    for name, declared in parameters:
        use = chance.choice(["read"] * 5 + ["ignore", "address", "change", "replace"])
        read = f"escaped = (void *){name};" if _KINDS.get(declared, "") in ("s", "p") else f"sink = {name};"
        if use == "ignore":
            continue
        if use == "address" or declared not in _KINDS:
            later.append(f"escaped = (void *)&{name};")
        elif use == "read" or declared not in ("int", "long", "double"):
            later.append(read)
            used.add((function, name))
        else:
            others = [other for other, same in parameters if same == declared and other != name]
            replacement = chance.choice([*others, "5"])
            first.append(f"{name} += 3;" if use == "change" else f"{name} = {replacement};")
            later.append(read)
    return " ".join([*first, *later])


def _call(chance, function, parameters, result, constants, varies):
    lines = []
    for name, declared in parameters:
        if declared not in _KINDS:
            lines.append(f"static {declared} {name};")
            continue
        literal = constants.get(name) or _literal(chance, declared)
        lines += [f"{declared} {'' if name in constants else 'volatile'} {name} = {literal};"]
        lines += [_say(function, name, declared, name)]
    call = f"{function}({', '.join([name for name, _ in parameters] + ['1', '2.5'] * varies)});"
    if result in _KINDS:
        # Whether or not the caller looks at the result, it knows what the function is to return.
        lines += [
            f"given_{function} = {_literal(chance, result)};",
            _say(function, "return", result, f"given_{function}"),
        ]
        call = f"given_{function} = {call}" if "result" in constants else call
    return f'{{ {" ".join(lines)} {call} puts("{function}"); }}'


def generate(chance, count, cxx):
    definitions, composites = _composites(chance)
    composites += _CLASS_NAMES * cxx
    scalars, calls, external, used = list(_KINDS), [], set(), set()
    for function in (f"f{number}" for number in range(count)):
        pool = scalars * chance.choice([2, 8]) + composites * chance.choice([0, 1])
        pool += [chance.choice(["int", "long", "double"])] * chance.choice([0, 60])
        parameters = [(f"p{n}", chance.choice(pool)) for n in range(chance.choice([1, 2, 3, 5, 8, 12, 18]))]
        result = chance.choice([*(each for each in pool if each != "port"), *["void"] * 4])
        varies = chance.random() < 0.1
        if is_external := chance.random() < 0.6:
            external.add(function)
        listed = ", ".join([f"{declared} {name}" for name, declared in parameters] + ["..."] * varies)
        ending = "" if result == "void" else f"return given_{function};"
        if ending:
            definitions.append(f"static {result} {'volatile' * (result in _KINDS)} given_{function};")
        definitions.append(
            f"{'static' * (not is_external)} __attribute__((noinline)) {result} {function}({listed})"
            f" {{ sink = {len(calls)}; {_body(chance, function, parameters, used)} {ending} }}"
        )
        constants = {n: _literal(chance, d) for n, d in parameters if d in _KINDS and chance.random() < 0.2}
        used -= {(function, name) for name in constants if not is_external}
        constants |= {"result": ""} if chance.random() < 0.7 else {}
        calls += [_call(chance, function, parameters, result, constants, varies) for _ in range(2)]
    # In a loop, so that the compiler takes the calls for hot ones.
    main = ["int main(int count, char **words) { while (count--) {", *calls, "} }"]
    return Generated("\n".join([_HEAD, _CLASSES * cxx, *definitions, *main]), external, used)


def single(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def printed_calls(output):
    """For each function, the values of each call as the trace should have them. A float is in a tuple."""
    readers = {"i": int, "d": float, "s": str, "f": lambda text: (single(float(text)),)}
    readers |= {"b": lambda text: bool(json.loads(text)), "c": lambda text: chr(int(text))}
    readers |= {"e": lambda text: _COLOURS[int(text)], "p": lambda text: hex(int(text))}
    calls, values = defaultdict(list), {}
    for function, *rest in map(str.split, output.splitlines()):
        if rest:
            values[rest[0]] = readers[rest[1]](rest[2])
        else:
            calls[function].append(values)
            values = {}
    return calls
