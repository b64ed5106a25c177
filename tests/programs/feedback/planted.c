/* Work in known proportions. The tests find lines by the words in their comments. */
#include <stdlib.h>

/* Many instructions, each of which waits for the last, so that time follows their count on any CPU. */
#define STEP(x) x = x * 0x9e3779b97f4a7c15; __asm__ volatile("" : "+r"(x)); x ^= __LINE__; __asm__ volatile("" : "+r"(x));
#define FOUR(x) STEP(x) STEP(x) STEP(x) STEP(x)
#define WORK(x) FOUR(x) FOUR(x) FOUR(x) FOUR(x) FOUR(x) FOUR(x) FOUR(x) FOUR(x)
#define INLINE static inline __attribute__((always_inline))
#define APART __attribute__((noinline))

typedef unsigned long word;
volatile word sink;
word elsewhere(word x);

INLINE word inner(word x) { /* inner */
    WORK(x) /* work of inner */
    return x;
}

INLINE word outer(word x) { /* outer */
    sink = x;
    return inner(x); /* call of inner */
}

APART word branches(word rounds, word x) { /* branches */
    for (word i = 0; i < rounds; i++) {
        if (i & 0x3000) {
            x = outer(x); /* three in four */
        } else {
            WORK(x) /* one in four */
        }
        if (i == rounds + x - sink + 1 && !x) {
            sink = rand(); /* never */
        }
    }
    return x;
}

APART word one_line(word rounds, word x) { /* one_line */
    for (word i = 0; i < rounds; i++) {
        x = i & 0x3000 ? outer(x) : inner(x); /* both */
    }
    return x;
}

static APART word often(word x) { WORK(x) return x; }
static APART word seldom(word x) { WORK(x) return x + 1; }
static APART word direct(word x) { WORK(x) return x + 2; }
word (*volatile table[])(word) = {often, often, often, seldom};

APART word calls(word rounds, word x) { /* calls */
    for (word i = 0; i < rounds; i++) {
        x = table[i >> 12 & 3](x); /* through a pointer */
        x = direct(x); /* directly */
    }
    return x;
}

static APART word namesake(word x) { WORK(x) return x + 3; } /* namesake */

int main(int count, char **words) {
    word rounds = count > 1 ? atol(words[1]) : 0, x = calls(rounds, one_line(rounds, branches(rounds, 1)));
    for (word i = 0; i < rounds / 2; i++) {
        x = elsewhere(namesake(x));
    }
    sink = x;
}
