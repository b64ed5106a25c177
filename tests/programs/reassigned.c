/* Optimisers pass these functions something else than the source does, under the parameter's own name. */
#include <stdio.h>

struct node { struct node *next; long value; };
static volatile long sink;
static void *volatile escaped;

static __attribute__((noinline)) void advance(struct node *at) {
    at = at->next;
    while (at) sink = at->value, at = at->next;
}
static __attribute__((noinline)) void peek(struct node *at) {
    at = at->next;
    escaped = at;
}
static __attribute__((noinline)) void clear(struct node *at, double share) {
    long value = at->value;
    at = NULL, share = 5;
    escaped = at, sink = value * share;
}
static __attribute__((noinline)) void replace(long first, long second) {
    first = second;
    second = 0;
    sink = first, sink = second;
}
static __attribute__((noinline)) void reset(long count, long other) {
    count = 5;
    sink = count + other;
}
static __attribute__((noinline)) void swap(long left, long right) {
    long kept = left;
    left = right, right = kept;
    sink = left, sink = right;
}

/* The last two are on the stack, where clang's caller leaves whatever was there for `count`. */
__attribute__((noinline)) void spill(struct node *at, long first, long second, long left, long right,
                                     long other, long count, long share) {
    count = 5;
    escaped = at, sink = first + second + left + right + other, sink = count, sink = share;
}

int main(int count, char **words) {
    static struct node last, first = {&last, 1}, *volatile head = &first;
    for (long n = count; n < 100 * count; n += 50) {
        advance(head), peek(head), clear(head, n), replace(n, n + 1);
        reset(n, n + 1), swap(n, n + 1);
        advance(head), peek(head), clear(head, n), replace(n, n + 1);
        reset(n, n + 1), swap(n, n + 1);
        spill(head, n, n + 1, n, n + 1, n + 1, n, n);
    }
    printf("%p\n", (void *)head);
    return !words;
}
