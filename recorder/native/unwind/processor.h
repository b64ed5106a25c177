/* What unwinding must know of the processor. Registers go by DWARF's numbers. */
#pragma once

#include <elf.h>
#include <stdint.h>

#if defined(__aarch64__) && !defined(__ILP32__)

enum { FRAME_POINTER = 29, LINK_REGISTER = 30, STACK_POINTER = 31, PROGRAM_COUNTER = 32, REGISTER_COUNT };
enum { MACHINE = EM_AARCH64 };

/* The registers that a sample holds, as a mask of perf's numbers. */
#define SAMPLED_REGISTERS ((UINT64_C(1) << REGISTER_COUNT) - 1)

static inline unsigned sampled_register(unsigned place) { return place; }

/* Takes a pointer authentication code off a return address. Which bits hold it is the same for the whole
 * machine, and `xpaclri` does nothing on a core that signs none. */
static inline uint64_t unsigned_address(uint64_t address) {
    register uint64_t link __asm__("x30") = address;
    __asm__("hint 7" : "+r"(link));
    return link;
}

#else

enum { FRAME_POINTER = 6, STACK_POINTER = 7, PROGRAM_COUNTER = 16, REGISTER_COUNT };
enum { MACHINE = EM_X86_64 };

#if defined(__x86_64__) && !defined(__ILP32__)
#define SAMPLED_REGISTERS UINT64_C(0xff01ff)
#else
#define SAMPLED_REGISTERS UINT64_C(0) /* The kernel follows frame pointers there. */
#endif

/* A sample has ax bx cx dx si di bp sp ip r8-r15. */
static inline unsigned sampled_register(unsigned place) {
    static const uint8_t numbers[REGISTER_COUNT] = {0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15};
    return numbers[place];
}

static inline uint64_t unsigned_address(uint64_t address) { return address; }

#endif

#define REGISTER_BIT(number) (UINT64_C(1) << (number))
#define ALL_REGISTERS (REGISTER_BIT(REGISTER_COUNT) - 1)
