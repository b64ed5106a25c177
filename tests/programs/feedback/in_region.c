/* Half of the work is done in a function's own code while a manual region is open in it. */
#include <timeloom.h>

volatile unsigned long sink;

__attribute__((noinline)) void hidden(void) {
    TIMELOOM_REGION("phase");
    for (long i = 0; i < 30000000; i++) sink = sink * sink + 1;
}

int main(void) {
    for (long i = 0; i < 30000000; i++) sink = sink * sink + 1;
    hidden();
}
