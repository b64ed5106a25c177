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

/* stubs.c */
void stubs_trampoline(void);
void stubs_replay(struct deferred *event);

#pragma GCC visibility pop

INLINE const struct plan *plan_of(const struct patch_site *site) {
    return (const struct plan *)((const char *)site - site->offset);
}

INLINE uint32_t cell_of(const struct patch_site *site) { return plan_of(site)->first_cell + site->cell; }

INLINE struct call patched_call(const struct patch_site *site, uintptr_t anchor, uint32_t code,
                                uint32_t mode) {
    return (struct call){(uintptr_t)site, PATCHED_SITE, 0, anchor, anchor, code, mode, NO_NODE, 0, 0};
}
