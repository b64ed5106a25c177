/* gcc clones `scaled` for its constant, and moves the branch that calls a cold function out of `loop`. */
#include <stdlib.h>

volatile unsigned long sink;

__attribute__((cold, noinline)) void rare(void) { sink = 0; }

static __attribute__((noinline)) unsigned long scaled(unsigned long x, unsigned long by) {
    for (int i = 0; i < 8; i++) x = x * x / by + sink;
    return x;
}

__attribute__((noinline)) void loop(long rounds) {
    for (long i = 0; i < rounds; i++) {
        for (int j = 0; j < 8; j++) sink = sink * sink + 1;
        sink = scaled(i, 7);
        if (i & 64) {
            rare();
            for (int j = 0; j < 16; j++) sink = sink * sink + 3;
        }
    }
}

int main(int count, char **words) { loop(count > 1 ? atol(words[1]) : 0); }
