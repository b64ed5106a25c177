/* Loaded only for --probe. It starts the patching before any other constructor, and shows the program's own
 * unwinder the way out of a stub: for backtrace, a cancellation or an exception in a signal handler. */
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "../../probe/wrapping.h"

EXPORT void timeloom_probe_patch(void);
EXPORT uintptr_t timeloom_probe_stub_origin(uintptr_t address, uint32_t *depth);
EXPORT void *timeloom_probe_find_next(const char *name, const void *caller);

__attribute__((constructor)) static void start(int count, char **arguments, char **environment) {
    (void)count, (void)arguments;
    if (!environ) environ = environment; /* libc is about to do the same. */
    timeloom_probe_patch();
}

/* An .eh_frame_hdr with no table, and an .eh_frame for one address. The stub is a frame whose caller is the
 * instruction that it stands for. That is exact, as in a signal frame, and the CFA differs from the caller's,
 * since libgcc tells frames apart by it. */
struct __attribute__((packed, aligned(8))) tables {
    uint8_t header[4];
    const void *frames;
    uint32_t padding;
    struct __attribute__((packed)) {
        uint32_t length, id;
        uint8_t rest[8];
    } common;
    struct __attribute__((packed)) {
        uint32_t length, common;
        uintptr_t start, size;
        uint8_t before_depth[3], depth, before_origin[7];
        uintptr_t origin;
        uint8_t padding[5];
    } own;
    uint32_t end;
};

static struct tables *tables_for(uintptr_t address) {
    static struct tables recent[256]; /* An unwinder has read its answer long before the place is reused. */
    static _Atomic uint8_t turn;
    uint32_t depth;
    uintptr_t origin = timeloom_probe_stub_origin(address, &depth);
    if (!origin) return NULL;
    struct tables *tables = &recent[turn++];
    *tables = (struct tables){
        {1, 0x00, 0xff, 0xff}, &tables->common, 0,
        {sizeof tables->common - 4, 0, {1, 'z', 'S', 0, 1, 0x78, 16, 0}},
        /* def_cfa rsp, depth + 8; val_offset rsp, -8; val_expression rip, const8u origin */
        {sizeof tables->own - 4, sizeof tables->common + 4, address, 1,
         {0, 0x0c, 7}, (uint8_t)(depth + 8), {0x14, 7, 1, 0x16, 16, 9, 0x0e}, origin, {0}},
        0,
    };
    return tables;
}

struct bases {
    void *text, *data, *function;
};

/* libgcc_s calls its own function through its PLT. */
EXPORT const void *_Unwind_Find_FDE(void *address, struct bases *bases) {
    struct tables *tables = tables_for((uintptr_t)address);
    if (tables) *bases = (struct bases){NULL, NULL, address};
    if (tables) return &tables->own;
    __typeof__(&_Unwind_Find_FDE) real = timeloom_probe_find_next("_Unwind_Find_FDE", CALLER());
    return real ? real(address, bases) : NULL;
}

/* A libgcc that is linked into the program asks this instead, from gcc 12 and glibc 2.35 on. */
struct found_object {
    uint64_t flags;
    void *start, *end, *map, *tables;
};
EXPORT int find_object(void *address, struct found_object *found) __asm__("_dl_find_object");

int find_object(void *address, struct found_object *found) {
    static __typeof__(&find_object) _Atomic real;
    if (!real) real = timeloom_probe_find_next("_dl_find_object", NULL);
    if (real && !real(address, found)) return 0;
    struct tables *tables = tables_for((uintptr_t)address);
    if (tables) *found = (struct found_object){0, address, (char *)address + 1, NULL, tables};
    return tables ? 0 : -1;
}
