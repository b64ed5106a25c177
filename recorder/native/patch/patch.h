/* Logging the calls of code that is patched in memory. docs/patching.md explains the design.
 *
 * A stub saves no vector register, and its caller may rely on every one. So this folder, and all that its
 * fast paths call, is compiled without them, and a slow path saves them first. */
#pragma once

#include "../probe/fast.h"
#include "plan.h"

#pragma GCC visibility push(hidden)

/* modules.c */
const struct patch_site *modules_function_at(uintptr_t address);
void modules_update(uintptr_t sp, bool may_be_running);

/* cells.c */
void cells_load(const struct patch_site *site);
void cells_review(const struct patch_site *site);
void cells_silence(const struct patch_site *site);
void cells_free(void);

/* frames.c */
bool frames_prepare(void);
void frames_free(void);
bool frames_reveal(struct frame frame, bool quickly);

/* foreign.c */
void foreign_begin(uint32_t trusted_filters);
void foreign_notice_call(uint64_t first, uint64_t second);
/* Copies the program's memory up to the first byte that cannot be read, and gives the number of bytes.
 * A text may also end after its zero. */
size_t foreign_read(char *copy, uintptr_t address, size_t size, bool is_text);

/* stubs.c */
void stubs_trampoline(void);
void stubs_values_trampoline(void);
void stubs_hook(struct patch_site *site, uintptr_t program_sp, uintptr_t bp);
void stubs_replay(struct deferred *event);

/* values.c */
void values_hook(struct patch_site *site, uintptr_t program_sp, uintptr_t bp);

/* vectors.c. The work may use the x87, SSE, AVX and AVX-512 registers. The probe and libc use no others. */
void vectors_keep(void (*work)(const void *), const void *argument);

#pragma GCC visibility pop

/* The program's registers, as a trampoline has pushed them below the stack pointer of a site. */
struct registers {
    uint64_t r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp, stub, r11;
};

INLINE const struct plan *plan_of(const struct patch_site *site) {
    return (const struct plan *)((const char *)site - site->offset);
}

INLINE uint32_t cell_of(const struct patch_site *site) { return plan_of(site)->first_cell + site->cell; }

INLINE struct call patched_call(const struct patch_site *site, uintptr_t anchor, uint32_t code,
                                uint32_t mode) {
    return (struct call){(uintptr_t)site, PATCHED_SITE, 0, anchor, anchor, code, mode, NO_NODE, 0, 0};
}
