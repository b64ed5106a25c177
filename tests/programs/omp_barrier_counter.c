/* Preloaded, it tells of each call of libgomp's barrier. */
#include <stdio.h>

void GOMP_barrier(void) { puts("barrier"); }
