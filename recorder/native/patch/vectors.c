/* Saves the registers that the rest of the probe may change, and that a stub's caller may rely on. */
#include <cpuid.h>

#include "patch.h"

enum { VECTOR_PARTS = 0xe7, XSAVE_HEADER_WORDS = 8 };
_Static_assert(offsetof(struct vectors, extended) == 512 && sizeof(struct vectors) == 2688, "");

static _Atomic int has_xsave = -1;

void vectors_save(struct vectors *saved) {
    unsigned features = 0, unused;
    if (has_xsave < 0)
        has_xsave = __get_cpuid(1, &unused, &unused, &features, &unused) && features & bit_OSXSAVE;
    for (size_t word = 0; word < XSAVE_HEADER_WORDS; word++) ((volatile uint64_t *)saved->extended)[word] = 0;
    if (has_xsave)
        __asm__ volatile("xsave64 %0" : "+m"(*saved) : "a"(VECTOR_PARTS), "d"(0) : "memory");
    else
        __asm__ volatile("fxsave64 %0" : "+m"(*saved) : : "memory");
}

void vectors_restore(const struct vectors *saved) {
    if (has_xsave)
        __asm__ volatile("xrstor64 %0" : : "m"(*saved), "a"(VECTOR_PARTS), "d"(0) : "memory");
    else
        __asm__ volatile("fxrstor64 %0" : : "m"(*saved) : "memory");
}
