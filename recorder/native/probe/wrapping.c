/* The probe's side of wrapping.h. */
#include <link.h>
#include <string.h>

#include "wrapping.h"
#include "named.h"

enum { MOST_LIBRARIES = 4096 };

uint32_t timeloom_probe_recording(void) { return recording_number(); }

uint32_t timeloom_probe_define(const char *library, const char *name, const void *place) {
    return named_define_at(name, library, (uintptr_t)place);
}

void timeloom_probe_enter(uint32_t code) { named_enter(code); }

uint64_t timeloom_probe_enter_timed(uint32_t code) {
    const struct slot *slot = fast_path_open() ? self.slot : NULL;
    uint64_t head = slot ? atomic_load_explicit(&slot->head, memory_order_relaxed) : 0;
    named_enter(code);
    uint64_t epoch = self.epoch;
    atomic_signal_fence(memory_order_seq_cst);
    /* Any other count of new words means a new epoch, a signal handler's events, or none at all. */
    if (slot && slot == self.slot && atomic_load_explicit(&slot->head, memory_order_relaxed) == head + 1)
        return epoch << 32 | (uint32_t)self.ring[head & self.ring_mask];
    return timeloom_probe_ticks();
}

void timeloom_probe_leave(uint32_t code) { named_leave(code); }

void timeloom_probe_entered(uint32_t code, uint64_t ticks) {
    named_enter_since(code, STACK_POINTER(), ticks);
}

uint32_t timeloom_probe_locate(const void *address, uint64_t *offset) {
    struct definition place = {.address = (uintptr_t)address};
    uintptr_t sp = STACK_POINTER();
    if (arena && !self.in_section && !section_interrupted(sp)) {
        struct section section;
        if (section_open(&section, sp)) define_place(&place, (uintptr_t)address);
        section_close(&section);
    }
    *offset = place.address;
    return place.module;
}

uint64_t timeloom_probe_unloads(void) { return unloads; }

void timeloom_probe_rest(void) {
    if (self.slot && !self.busy && self.top == self.calls) thread_retire();
}

uint64_t timeloom_probe_ticks(void) { return arena ? read_ticks(arena->use_tsc) : 0; }

uint64_t timeloom_probe_ticks_in(uint64_t nanoseconds) {
    return arena ? (uint64_t)((double)nanoseconds * arena->ticks_per_ns) : nanoseconds;
}

static uint64_t awaited_leave(uint64_t stream) { return stream << 1 | 1; }

uint64_t timeloom_probe_delegate_leave(uint32_t code) {
    if (self.busy || !self.slot || self.pid != process->pid) return 0;
    self.delegated = named_is_open(code) ? code : 0;
    self.delegated_depth = (uint32_t)(self.top - self.calls);
    self.slot->remote_leave = self.delegated ? awaited_leave(self.slot->stream) : 0;
    if (!self.delegated) return 0;
    self.top->since = self.top->mode == MODE_COUNT ? read_ticks(self.use_tsc) : self.top->since;
    self.generation = STALE;
    return self.slot->stream * MAX_SLOTS + (uint64_t)(self.slot - arena->slots);
}

void timeloom_probe_leave_remotely(uint64_t handle, uint64_t ticks) {
    uint64_t open = awaited_leave(handle / MAX_SLOTS);
    if (handle && whole_arena == arena)
        atomic_compare_exchange_strong(&arena->slots[handle % MAX_SLOTS].remote_leave, &open, ticks << 1);
}

uint64_t timeloom_probe_delegated_end(void) {
    uint64_t handle = self.delegated && self.slot && self.pid == process->pid ? self.slot->remote_leave : 0;
    return handle & 1 ? 0 : handle >> 1;
}

uint32_t timeloom_probe_tid(void) { return LIKELY(self.tid) ? self.tid : identity_own_tid(); }

uint64_t timeloom_probe_task(void) { return identity_task(); }

struct pipes *timeloom_probe_pipes(void) { return identity_follows_threads() ? &arena->pipes : NULL; }

bool timeloom_probe_overwrite(uintptr_t *word, uintptr_t value) { return loading_overwrite(word, value); }

/* The library stays open if it has the function, so that the address stays good. */
static void *find_in(const char *path, const char *name) {
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = library ? dlsym(library, name) : NULL;
    Dl_info owner;
    if (found && dladdr(found, &owner) && !strstr(owner.dli_fname, "libtimeloom-")) return found;
    if (library) dlclose(library);
    return NULL;
}

struct listing {
    size_t wanted, seen;
    char path[PATH_BYTES];
};

/* Only a name leaves this callback: dlopen under the loader's lock can deadlock. */
static int take_name(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct listing *listing = argument;
    if (listing->seen++ != listing->wanted) return 0;
    *(char *)mempcpy(listing->path, info->dlpi_name, strnlen(info->dlpi_name, PATH_BYTES - 1)) = '\0';
    return 1;
}

void *timeloom_probe_find_local(const char *name, const void *caller) {
    int error = errno;
    Dl_info calling;
    void *found = caller && dladdr(caller, &calling) ? find_in(calling.dli_fname, name) : NULL;
    /* After a tail call, or through a foreign function interface, the caller is another module. */
    struct listing *listing = found ? NULL : allocate(sizeof *listing);
    for (size_t index = 0; listing && !found && index < MOST_LIBRARIES; index++) {
        listing->wanted = index, listing->seen = 0;
        if (!dl_iterate_phdr(take_name, listing)) break;
        found = find_in(listing->path, name);
    }
    release(listing, sizeof *listing);
    dlerror(); /* Our failures are not the program's. */
    errno = error;
    return found;
}
