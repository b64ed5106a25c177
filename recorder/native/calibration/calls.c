/* Prints the ns that one call took in the median round: with hooks, the first of each function, and
 * without hooks.
 * With an argument, it prints for how many ns it is typically interrupted. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define UNHOOKED __attribute__((no_instrument_function))

/* The early rounds touch the ring's pages and get the function throttled. */
enum { WARM = 12, ROUNDS = 28, DEPTH = 20, CALLS = 21891 };

/* Uneven recursion, so that branches are no easier to predict than a real program's. */
#define RECURSION(name)                                       \
    __attribute__((noinline)) static long name(int n) {       \
        long sum = n < 2 ? n : name(n - 1) + name(n - 2);     \
        __asm__ volatile("" : "+r"(sum)); /* No tail call. */ \
        return sum;                                           \
    }

RECURSION(hooked)
UNHOOKED RECURSION(plain)

UNHOOKED static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

#define FOUR(step, name) step(name##a) step(name##b) step(name##c) step(name##d)
#define SIXTEEN(step, name) FOUR(step, name##a) FOUR(step, name##b) FOUR(step, name##c) FOUR(step, name##d)
#define ALL(step) SIXTEEN(step, once_a) SIXTEEN(step, once_b) SIXTEEN(step, once_c) SIXTEEN(step, once_d)
#define DEFINE(name) __attribute__((noinline)) static void name(void) { __asm__ volatile(""); }
#define CALL(name) name();
ALL(DEFINE)

UNHOOKED static double first_call(void) {
    double start = now();
    ALL(CALL)
    return (now() - start) / 64;
}

UNHOOKED static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Not the best round: a long run also meets the drain, which shares its caches and perhaps its core. */
UNHOOKED static double typical(long (*function)(int)) {
    double took[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        function(DEPTH);
        took[round] = now() - start;
    }
    qsort(took + WARM, ROUNDS - WARM, sizeof *took, ascending);
    return took[(WARM + ROUNDS) / 2] / CALLS;
}

UNHOOKED static double interruption(void) {
    enum { GAPS = 101, SHORTEST_NS = 1000, PATIENCE_NS = 100000000 };
    double gaps[GAPS] = {0}, last = now(), end = last + PATIENCE_NS;
    size_t count = 0;
    while (count < GAPS && last < end) {
        double time = now();
        if (time - last > SHORTEST_NS) gaps[count++] = time - last;
        last = time;
    }
    qsort(gaps, count, sizeof *gaps, ascending);
    return gaps[count / 2];
}

int main(int count, char **words) {
    (void)words;
    if (count > 1) return printf("%f\n", interruption()) < 0;
    double with_hooks = typical(hooked), first = first_call();
    printf("%f %f %f\n", with_hooks, first, typical(plain));
}
