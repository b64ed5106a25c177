/* Runs 2 * argv[1] instructions of AArch64 in `spin`, on each of the CPUs that follow, or else where it is. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>

__attribute__((noipa)) void spin(long turns) {
    __asm__ volatile("0: subs %0, %0, 1\n b.ne 0b" : "+r"(turns) : : "cc");
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc || i == 2; i++) {
        cpu_set_t cpus = {0};
        if (i < argc) CPU_SET(atoi(argv[i]), &cpus);
        if (i < argc && sched_setaffinity(0, sizeof cpus, &cpus)) return 1;
        spin(atol(argv[1]));
    }
    return 0;
}
