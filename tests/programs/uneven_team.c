/* Two OpenMP threads with uneven shares: `uneven_team FUNCTION`. Each of 20 rounds does 4 ms in serial, then
   12 ms in heavy beside 9 ms in light, and after a barrier 2 ms in tail_short beside 6 ms in tail_long.
   It takes 440 ms. Halving serial gives 400 ms, heavy 380, tail_long 380, and the others gain nothing. */
#include <omp.h>
#include <stdio.h>

#include "cpu_work.h"

REGION void serial(void) { WORK(4000); }
REGION void heavy(void) { WORK(12000); }
REGION void light(void) { WORK(9000); }
REGION void tail_short(void) { WORK(2000); }
REGION void tail_long(void) { WORK(6000); }

int main(int argc, char **argv) {
    if (argc > 1) halved = argv[1];
    uint64_t start = now_ns();
    for (int round = 0; round < 20; round++) {
        serial();
#pragma omp parallel num_threads(2)
        {
#pragma omp for schedule(static)
            for (int i = 0; i < 2; i++) i ? heavy() : light();
            omp_get_thread_num() ? tail_short() : tail_long();
        }
    }
    printf("loop %.4f s\n", (now_ns() - start) / 1e9);
}
