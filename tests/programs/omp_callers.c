/* Two callers of one parallel region, in which only the workers work: three times as long for the first. */
#include <omp.h>
#include <stdio.h>

#include "spin.h"

static volatile int after;

REGION void solve(int us) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num()) spin_us(us);
    after++;
}

REGION void fine(void) { solve(3000), after++; }
REGION void coarse(void) { solve(1000), after++; }

int main(void) {
    for (int step = 0; step < 100; step++) fine(), coarse();
}
