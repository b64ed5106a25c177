/* Questions about loaded objects. None takes the lock that dlopen holds while it runs constructors, since a
 * constructor may be waiting for the worker that asks. */
#include "../../probe/linking.h"
#include "gomp.h"

_Atomic uint32_t objects_unloaded;

static int read_unloads(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    if (objects_unloaded != (uint32_t)info->dlpi_subs) objects_unloaded = (uint32_t)info->dlpi_subs;
    return 1;
}

void notice_unloads(void) { dl_iterate_phdr(read_unloads, NULL); }

static int match(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct object *wanted = argument, found = {wanted->address, {UINTPTR_MAX, 0}, info->dlpi_addr, NULL};
    for (const ElfW(Phdr) *header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++) {
        uintptr_t start = found.base + header->p_vaddr;
        if (header->p_type == PT_DYNAMIC) found.dynamic = (const void *)start;
        if (header->p_type != PT_LOAD) continue;
        if (start < found.range.start) found.range.start = start;
        if (start + header->p_memsz > found.range.end) found.range.end = start + header->p_memsz;
    }
    if (!holds(found.range, found.address)) return 0;
    *wanted = found;
    return 1;
}

struct object object_at(const void *address) {
    struct object object = {.address = address};
    dl_iterate_phdr(match, &object);
    return object;
}

struct range range_of(const void *address) { return object_at(address).range; }

/* Whether the object at an address imports a function with this prefix, and where the loader has
 * bound one. */
const void *binding_of(const void *address, const char *prefix, bool *imports) {
    struct object object = object_at(address);
    struct import import;
    *imports = false;
    for (size_t position = 0;
         linked_import((struct linked){object.base, object.dynamic}, &position, &import);) {
        if (!starts_with(import.name, prefix)) continue;
        *imports = true;
        if (*import.slot && !holds(object.range, *import.slot) && !holds(own_range(), *import.slot))
            return *import.slot;
    }
    return NULL;
}
