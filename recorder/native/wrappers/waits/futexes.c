/* Futexes that are reached through libc's `syscall`, as those of Rust's and C++'s libraries are. Only the
 * kernel follows the pointers, so a bad one gives the error that it always does. */
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "own.h"
#include "waiters.h"

#if defined(__x86_64__) || defined(__aarch64__)

typedef long system_call(long number, ...);

static struct wrapped symbol = {.name = "syscall"}, region = {.library = "pthread", .name = "futex"};
static bool logging;

#define REAL ((system_call *)real_of(&symbol))
#define PARAMETERS long number, long first, long second, long third, long fourth, long fifth, long sixth
#define ARGUMENTS number, first, second, third, fourth, fifth, sixth

static long call_early(PARAMETERS) { return REAL(ARGUMENTS); }

/* Where every other system call goes on to. */
__attribute__((used)) void *next_syscall = call_early;

__attribute__((constructor)) static void start(void) {
    next_syscall = REAL;
    logging = wanted("locks");
}

/* The waiters that a requeue has moved are registered under their first address, so a watch stands in. */
static bool note_wake(long address, long count, uint32_t bits) {
    if (!awaited((void *)address) && !watch_of((void *)address)) return false;
    NOTE(NOTE_WAKE, (uintptr_t)address, (int)count > 1 ? (uint32_t)count : 1, bits);
    return true;
}

static long wake(uint32_t bits, PARAMETERS) {
    bool noted = note_wake(first, third, bits);
    long woken = REAL(ARGUMENTS);
    if (noted && woken <= 0) NOTE(NOTE_WOKE_NOBODY, (uintptr_t)first);
    return woken;
}

/* Whether the second futex is woken depends on its value, and shows only in the sum. */
static long wake_two(PARAMETERS) {
    bool one = note_wake(first, third, FUTEX_BITSET_MATCH_ANY),
         other = note_wake(fifth, fourth, FUTEX_BITSET_MATCH_ANY);
    long woken = REAL(ARGUMENTS);
    if (one && woken <= 0) NOTE(NOTE_WOKE_NOBODY, (uintptr_t)first);
    if (other && woken <= one) NOTE(NOTE_WOKE_NOBODY, (uintptr_t)fifth);
    return woken;
}

static long requeue(PARAMETERS) {
    if (!awaited((void *)first) && !watch_of((void *)first)) return REAL(ARGUMENTS);
    watch((void *)fifth);
    NOTE(NOTE_REQUEUE, (uintptr_t)first, (uint32_t)third, (uint32_t)fourth, (uintptr_t)fifth);
    long moved = REAL(ARGUMENTS);
    if (moved <= 0) NOTE(NOTE_MOVED_NOBODY, (uintptr_t)first, (uintptr_t)fifth);
    return moved;
}

/* The caller's name says whether a futex is one of Rust's locks. Finding its module can take the loader's
 * lock, which is not safe inside an allocator, so only a wait of the form that those locks use is placed. */
static struct place place_of(const void *caller, int operation, long timeout, uint32_t bits) {
    if (operation != FUTEX_WAIT_BITSET_PRIVATE || timeout || ~bits || !has_own()) return (struct place){0};
    struct place *places = own->places;
    struct place place = {caller, timeloom_probe_unloads() << 32 | timeloom_probe_recording(), 0, 0};
    for (size_t index = 0; index < PLACES; index++)
        if (places[index].caller == caller && places[index].era == place.era) return places[index];
    place.module = timeloom_probe_locate((const char *)caller - 1, &place.offset);
    return places[own->oldest_place++ % PLACES] = place;
}

static long wait_for(const void *caller, uint32_t bits, PARAMETERS) {
    struct wait wait;
    struct place place = place_of(caller, (int)second, fourth, bits);
    if (wait_enter(&wait, &region, (void *)first))
        NOTE(NOTE_WAIT, (uintptr_t)first, FOR_FUTEX, wait.code, bits, place.module, place.offset);
    long result = REAL(ARGUMENTS);
    wait_end(&wait, posix_outcome(result ? errno : 0), 0);
    return result;
}

__attribute__((used)) long call_futex(PARAMETERS) {
    switch (logging ? (int)second & FUTEX_CMD_MASK : INT_MAX) {
    case FUTEX_WAIT: return wait_for(CALLER(), FUTEX_BITSET_MATCH_ANY, ARGUMENTS);
    case FUTEX_WAIT_BITSET: return wait_for(CALLER(), (uint32_t)sixth, ARGUMENTS);
    case FUTEX_WAKE: return wake(FUTEX_BITSET_MATCH_ANY, ARGUMENTS);
    case FUTEX_WAKE_BITSET: return wake((uint32_t)sixth, ARGUMENTS);
    case FUTEX_WAKE_OP: return wake_two(ARGUMENTS);
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE: return requeue(ARGUMENTS);
    default: return REAL(ARGUMENTS);
    }
}

/* A clone, a vfork or a return from a signal goes by its caller's stack. So this must leave no frame,
 * whatever the compiler's options. */
#define TEXT(number) #number
#if defined(__x86_64__)
#define CHOOSE(futex) "endbr64; cmp $" TEXT(futex) ", %edi; je call_futex; jmp *next_syscall(%rip)\n"
#else
#define CHOOSE(futex)                                          \
    "hint 34; cmp w0, " TEXT(futex) "; b.ne 1f; b call_futex\n" \
    "1: adrp x16, next_syscall; ldr x16, [x16, :lo12:next_syscall]; br x16\n"
#endif
__asm__(".pushsection .text; .p2align 4; .globl syscall; .type syscall, %function\nsyscall:\n"
        ".cfi_startproc\n" CHOOSE(SYS_futex) ".cfi_endproc\n.size syscall, . - syscall; .popsection");

#endif
