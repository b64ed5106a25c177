/* Calls `tick` in three stretches of so many, and waits for a byte before the second and the third. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;
static int allocates;

__attribute__((noinline)) void tick(void) {
    if (allocates) free(kept = malloc(1));
}

__attribute__((noinline)) void first_seen_late(void) { __asm__ volatile(""); }

int main(int argc, char **argv) {
    allocates = argc > 2;
    for (int stretch = 0; stretch < 3; stretch++) {
        for (long call = stretch == 1 ? atol(argv[1]) : 1000; call--;) tick();
        if (stretch) first_seen_late();
        if (stretch < 2 && (write(1, "!", 1) < 0 || getchar() < 0)) return 1;
    }
}
