/* The loader's tables, read without its locks and without libc, so that this works anywhere: before libc can
 * be trusted, in a signal handler and in the child of a fork. */
#pragma once

#include <link.h>
#include <stdbool.h>

typedef ElfW(Sym) elf_symbol;

/* A loaded object. */
struct linked {
    uintptr_t base;
    const ElfW(Dyn) *dynamic;
};

/* A function that an object takes from another, and where it keeps the address. */
struct import {
    const char *name;
    const elf_symbol *symbol;
    void **slot;
};

#pragma GCC visibility push(hidden)

static inline struct linked linked_of(const struct link_map *map) {
    return (struct linked){map->l_addr, map->l_ld};
}

bool starts_with(const char *text, const char *start);

/* Steps through an object's imports. `position` begins at 0. */
bool linked_import(struct linked object, size_t *position, struct import *import);
/* The same for the functions that it exports. Gives NULL at the end. */
const char *linked_export(struct linked object, size_t *position);

/* An object's own definition, in its default version, or NULL. */
elf_symbol *linked_symbol(struct linked object, const char *name);
void *linked_function(struct linked object, const char *name);

const struct link_map *linked_libc(void);
const struct link_map *linked_probe(void);
/* The first object after this one that defines a name, or libc. */
const struct link_map *linked_after(const struct link_map *map, const char *name);
/* What one of the probe's wrappers stands in for. NULL if this libc lacks it. */
void *linked_next(const char *name);

/* Makes the probe's calls of libc reach libc, whatever the program defines under those names. */
void linked_trust_libc(void);

#pragma GCC visibility pop

/* In one of the probe's wrappers, makes `next` what it stands in for. */
#define NEXT_ONCE(name)                    \
    static __typeof__(&name) _Atomic next; \
    linked_trust_libc();                   \
    if (!next) next = (__typeof__(&name))linked_next(#name)
