/* libgomp's locks, and the ends of its critical sections. The probe does not export these names: libraries of
 * stubs have them too, and a tail call would hide which runtime is meant. Instead it redirects the imports of
 * each module that forks a team in the first runtime to have one. */
#include <string.h>

#include "../../probe/linking.h"
#include "gomp.h"

enum { MOST_MODULES = 32 };

static const struct runtime *first;

#define REAL(name) ((void (*)(void *))first->entries[AT_##name])
#define STAND_IN(shape, name, words) \
    static void own_##name(void *lock) { shape(name); }
#define TAKES(name)                          \
    uint64_t since = timeloom_probe_ticks(); \
    REAL(name)(lock);                        \
    exclusion_taken((uintptr_t)lock, since)
#define GIVES(name) exclusion_released((uintptr_t)lock), REAL(name)(lock)
#define GIVES_UNNAMED(name) exclusion_released((uintptr_t)first), REAL(name)(lock)
REDIRECTED(STAND_IN)

/* A slot that points into its own module is not bound yet. */
static void redirect(struct import import, struct range module, enum entry entry, void (*own)(void *)) {
    void *real = first->entries[entry];
    if (real && (*import.slot == real || holds(module, *import.slot)))
        timeloom_probe_overwrite((uintptr_t *)import.slot, (uintptr_t)own);
}

static struct range redirect_in(const void *code) {
    struct object object = object_at(code);
    struct import import;
    for (size_t at = 0; linked_import((struct linked){object.base, object.dynamic}, &at, &import);) {
#define REDIRECT(shape, symbol, words) \
    if (!strcmp(import.name, #symbol)) redirect(import, object.range, AT_##symbol, own_##symbol);
        REDIRECTED(REDIRECT)
    }
    return object.range;
}

void follow_locks(const struct runtime *runtime, const void *code) {
    static struct range done[MOST_MODULES];
    static _Atomic uint32_t count, unloaded;
    static _Atomic bool busy;
    for (uint32_t index = 0; unloaded == objects_unloaded && index < count; index++)
        if (holds(done[index], code)) return;
    if (!timeloom_probe_recording() || atomic_exchange(&busy, true)) return;
    int error = errno;
    uint32_t now = objects_unloaded;
    if (unloaded != now) count = 0;
    unloaded = now;
    if (!first) first = runtime;
    if (count < MOST_MODULES) {
        done[count] = runtime == first ? redirect_in(code) : range_of(code);
        count++;
    }
    errno = error;
    busy = false;
}
