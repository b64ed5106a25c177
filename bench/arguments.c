/* Calls with arguments, for bench/native_arguments.py. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile long sink;

__attribute__((noipa)) long numbers(long id, int size, double share) {
    return sink = id + size + (long)share;
}
__attribute__((noipa)) long text(const char *url, long id) { return sink = id + *url; }

int main(int count, char **words) {
    char url[] = "/api/items/1234567?fields=name";
    long calls = atol(words[count - 1]);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long id = 0; id < calls; id++) *words[1] == 't' ? text(url, id) : numbers(id, 4096, 0.25);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("loop %.6f s\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}
