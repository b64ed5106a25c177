/* Saves the registers that the rest of the probe may change, and that a stub's caller may rely on. */
#include <cpuid.h>

#include "patch.h"

enum { VECTOR_PARTS = 0xe7, LEGACY_BYTES = 512, VECTOR_BYTES = 2688 };

void vectors_keep(void (*work)(const void *), const void *argument) {
    static _Atomic int has_xsave = -1;
    unsigned features = 0, unused;
    if (has_xsave < 0)
        has_xsave = __get_cpuid(1, &unused, &unused, &features, &unused) && features & bit_OSXSAVE;
    _Alignas(64) uint64_t saved[VECTOR_BYTES / 8];
    for (size_t word = 0; word < 8; word++) ((volatile uint64_t *)saved)[LEGACY_BYTES / 8 + word] = 0;
    if (has_xsave)
        __asm__ volatile("xsave64 %0" : "+m"(saved) : "a"(VECTOR_PARTS), "d"(0) : "memory");
    else
        __asm__ volatile("fxsave64 %0" : "+m"(saved) : : "memory");
    work(argument);
    if (has_xsave)
        __asm__ volatile("xrstor64 %0" : : "m"(saved), "a"(VECTOR_PARTS), "d"(0) : "memory");
    else
        __asm__ volatile("fxrstor64 %0" : : "m"(saved) : "memory");
}
