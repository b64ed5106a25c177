/* A second file, or a library, with a static function whose name planted.c also has. */
static __attribute__((noinline)) unsigned long namesake(unsigned long x) {
    for (int i = 0; i < 20; i++) {
        x = x * x + 1;
        __asm__ volatile("" : "+r"(x));
    }
    return x;
}

unsigned long elsewhere(unsigned long x) { return namesake(x) + 1; }
