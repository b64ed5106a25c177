"""Random C++ programs that count their own calls, at each call site, and print a checksum of all they do."""

_PRELUDE = """
#include <cstdarg>
#include <cstdio>
#include <cstring>
typedef unsigned long word;
struct Pair { double x; word n; };
struct Big { word words[5]; float f; };
static word calls[%(count)d], sum;
static volatile word sink;
struct Guard { word n; ~Guard() { sum = sum * 7 + n; } };
static inline word bits(double x) { word n; memcpy(&n, &x, 8); return n; }
static inline word bits(long double x) { return bits((double)x); }
static inline word bits(word n) { return n; }
static inline word bits(Pair p) { return p.n ^ bits(p.x); }
static inline word bits(Big b) { return b.words[0] + b.words[4] + (word)b.f; }
#if __clang__
#define KEPT __attribute__((noinline, used))
#else
#define KEPT __attribute__((noinline, noclone, no_icf, used))
#endif
extern "C" {
"""
_MAIN = """
}
int main() {
    for (word n = 0; n < %(rounds)d; n++) {
        word a = n * 0x9e3779b97f4a7c15u >> 20;
        try { %(body)s } catch (word thrown) { sum ^= thrown; }
        sum = sum * 31 + a;
    }
    printf("%%lu", sum);
    for (word count : calls) printf(" %%lu", count);
}
"""
# How a value of each type is made from the word `a`.
_VALUES = {
    "word": "(a * 3 + 1)",
    "double": "(a % 1000 / 8.0)",
    "long double": "(a % 77 / 3.0L)",
    "Pair": "Pair{a % 99 / 4.0, a >> 3}",
    "Big": "Big{{a, 1, 2, 3, a >> 7}, a % 50 / 2.0f}",
}
_MOST_CALLS = 300  # That one call may lead to.


class Generator:
    """Function `fN` calls only later ones."""

    def __init__(self, chance, count):
        self.chance, self.count = chance, count
        self.results = chance.choices(list(_VALUES), [6, 2, 1, 1, 1], k=count)
        self.parameters = [
            chance.choices(list(_VALUES), k=chance.choice([0, 0, 0, 1, 3, 9])) for _ in range(count)
        ]
        self.variadic = [chance.random() < 0.12 for _ in range(count)]
        self.weights = [1] * count

    def head(self, number):
        more = "".join(f", {kind} p{place}" for place, kind in enumerate(self.parameters[number]))
        return f"{self.results[number]} f{number}(word a{more}{', word v, ...' * self.variadic[number]})"

    def call(self, callee, first="a"):
        values = [first, *(_VALUES[kind] for kind in self.parameters[callee])]
        values += ["2ul", "a >> 2", "a % 9 / 2.0"] * self.variadic[callee]
        function = f"f{callee}"
        if self.chance.random() < 0.25:
            function = f"(*(decltype(&f{callee}) volatile *)&pointers[{callee}])"
        return f"(calls[{callee}]++, {function}({', '.join(values)}))"

    def callee(self, number, result=None):
        later = range(number + 1, self.count)
        cheap = [n for n in later if self.weights[number] + self.weights[n] <= _MOST_CALLS]
        if fitting := [n for n in cheap if result in (None, self.results[n])]:
            self.weights[number] += self.weights[chosen := self.chance.choice(fitting)]
            return chosen
        return None

    def leave(self, number):
        callee = self.callee(number, self.results[number]) if self.chance.random() < 0.5 else None
        return f"return {_VALUES[self.results[number]] if callee is None else self.call(callee)};"

    def statement(self, number, depth):
        chance = self.chance
        kinds = ["mix", "call", "call", *["if", "switch", "loop", "cold", "try", "guard"] * (depth < 2)]
        kind, n = chance.choice(kinds), chance.randrange(2, 40)

        def inner():
            return self.block(number, depth + 1)

        if kind == "call" and (callee := self.callee(number)) is not None:
            return f"a += bits({self.call(callee)});"
        if kind == "if":
            return f"if (a >> {n % 8} & 1) {{ {inner()} {chance.choice(['', self.leave(number)])} }}"
        if kind == "switch":
            ends = ["break;", "break;", "", self.leave(number)]
            cases = [
                f"case {c}: a ^= {c * n}; {inner() * (c < 2)} {chance.choice(ends)}" for c in range(n % 9 + 4)
            ]
            return f"switch (a % {len(cases) + 1}) {{ {' '.join(cases)} default:; }}"
        if kind == "loop":
            return f"for (word i = a % 3; i--;) {{ {inner()} }}"
        if kind == "cold":
            ending = chance.choice(["throw a;", "rare(a);", f"rare(a); {self.leave(number)}"])
            return f"if (__builtin_expect(a % {n} == 1, 0)) {{ {inner()} {ending} }}"
        if kind == "try":
            return f"try {{ {inner()} }} catch (word thrown) {{ a += thrown; {inner()} }}"
        if kind == "guard":
            return f"{{ Guard guard{{a}}; {inner()} }}"
        return chance.choice([f"a = a * {n} + (a >> 9);", f"a ^= bits(a % {n} * 0.37);", "sink = a;"])

    def block(self, number, depth):
        return " ".join(self.statement(number, depth) for _ in range(self.chance.randrange(1, 3)))

    def function(self, number):
        chance = self.chance
        body = "".join(f"a += bits(p{place}); " for place in range(len(self.parameters[number])))
        if self.variadic[number]:
            body += "va_list more; va_start(more, v); a += va_arg(more, word);"
            body += "a += bits(va_arg(more, double)); va_end(more); "
        statements = " ".join(self.block(number, 0) for _ in range(chance.randrange(3)))
        if chance.random() < 0.15:
            jump = "static void *const to[] = {&&even, &&odd}; goto *to[a & 1];"
            statements = f"{jump} even: a *= 3; odd: a += 5; {statements}"
        # The store keeps a compiler from merging or dropping calls.
        return f"KEPT {self.head(number)} {{ sink = {number}; {body}{statements} {self.leave(number)} }}"

    def source(self, rounds):
        functions = [self.function(number) for number in reversed(range(self.count))]
        self.chance.shuffle(functions)
        roots = " ".join(f"a += bits({self.call(n)});" for n in range(0, self.count, 3))
        return "\n".join(
            [
                _PRELUDE % {"count": self.count},
                "KEPT __attribute__((cold)) void rare(word a) { sum += a; }",
                *(f"{self.head(number)};" for number in range(self.count)),
                f"void *pointers[] = {{{', '.join(f'(void *)f{n}' for n in range(self.count))}}};",
                *functions,
                _MAIN % {"rounds": rounds, "body": roots},
            ]
        )
