/* mesh CELLS: ten steps over a square mesh and one of its edges. No call is quick enough to be throttled. */
#include <stdlib.h>

#include "spin.h"

REGION void flux(void) {
    for (uint64_t end = now_ns() + 1500; now_ns() < end;) {}
}

REGION void cell(void) { flux(); }
REGION void edge(void) { flux(); }

REGION void step(int cells) {
    for (int index = 0; index < cells; index++) cell();
    for (int index = 0; index * index < cells; index++) edge();
}

int main(int count, char **words) {
    for (int index = 0; index < 10; index++) step(atoi(words[count - 1]));
}
