#include "linking.h"

#include <stdatomic.h>
#include <stddef.h>

#include "wrapping.h"

enum { HIDDEN_VERSION = 0x8000 };

bool starts_with(const char *text, const char *start) {
    while (*start && *text == *start) text++, start++;
    return !*start;
}

static bool same(const char *one, const char *other) {
    return starts_with(one, other) && starts_with(other, one);
}

static uintptr_t entry(struct linked object, long tag) {
    for (const ElfW(Dyn) *dynamic = object.dynamic; dynamic && dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag == tag) return dynamic->d_un.d_val;
    return 0;
}

/* Some loaders relocate the dynamic section, and some do not. */
static void *table(struct linked object, long tag) {
    uintptr_t value = entry(object, tag);
    return (void *)(value && value < object.base ? object.base + value : value);
}

static const char *name_of(struct linked object, const elf_symbol *symbol) {
    return (const char *)table(object, DT_STRTAB) + symbol->st_name;
}

bool linked_import(struct linked object, size_t *position, struct import *import) {
    const elf_symbol *symbols = table(object, DT_SYMTAB);
    const ElfW(Rela) *lazy = table(object, DT_JMPREL), *eager = table(object, DT_RELA);
    size_t lazy_count = entry(object, DT_PLTREL) == DT_RELA ? entry(object, DT_PLTRELSZ) / sizeof *lazy : 0;
    while (*position < lazy_count + entry(object, DT_RELASZ) / sizeof *eager) {
        size_t index = (*position)++;
        const ElfW(Rela) *row = index < lazy_count ? lazy + index : eager + (index - lazy_count);
        const elf_symbol *symbol = symbols + ((uint64_t)row->r_info >> (sizeof(void *) == 8 ? 32 : 8));
        if (symbol == symbols || symbol->st_shndx != SHN_UNDEF) continue;
        *import = (struct import){name_of(object, symbol), symbol, (void **)(object.base + row->r_offset)};
        return true;
    }
    return false;
}

/* The words of DT_GNU_HASH. */
struct hashes {
    uint32_t bucket_count, first_symbol, filter_words, shift;
    uintptr_t filter[];
};

static const uint32_t *buckets_of(const struct hashes *hashes) {
    return (const uint32_t *)(hashes->filter + hashes->filter_words);
}

/* The lowest bit is set for the last symbol of a bucket. */
static uint32_t chain_word(const struct hashes *hashes, size_t symbol) {
    return buckets_of(hashes)[hashes->bucket_count + symbol - hashes->first_symbol];
}

static size_t symbol_count(struct linked object) {
    const struct hashes *hashes = table(object, DT_GNU_HASH);
    const uint32_t *old_hashes = table(object, DT_HASH);
    if (!hashes) return old_hashes ? old_hashes[1] : 0;
    size_t bucket = hashes->bucket_count, last = 0;
    while (bucket && !last) last = buckets_of(hashes)[--bucket];
    while (last && !(chain_word(hashes, last) & 1)) last++;
    return last + 1;
}

const char *linked_export(struct linked object, size_t *position) {
    const elf_symbol *symbols = table(object, DT_SYMTAB);
    for (size_t count = symbol_count(object); *position < count;) {
        const elf_symbol *symbol = symbols + (*position)++;
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC)
            return name_of(object, symbol);
    }
    return NULL;
}

elf_symbol *linked_symbol(struct linked object, const char *name) {
    const struct hashes *hashes = table(object, DT_GNU_HASH);
    const uint16_t *versions = table(object, DT_VERSYM);
    elf_symbol *symbols = table(object, DT_SYMTAB);
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    size_t index = hashes ? buckets_of(hashes)[hash % hashes->bucket_count] : 1;
    for (size_t end = hashes ? SIZE_MAX : symbol_count(object); index && index < end; index++) {
        bool may_match = !hashes || (chain_word(hashes, index) | 1) == (hash | 1);
        if (may_match && symbols[index].st_shndx != SHN_UNDEF &&
            same(name_of(object, symbols + index), name) && !(versions && versions[index] & HIDDEN_VERSION))
            return symbols + index;
        if (hashes && chain_word(hashes, index) & 1) break;
    }
    return NULL;
}

void *linked_function(struct linked object, const char *name) {
    const elf_symbol *symbol = linked_symbol(object, name);
    if (!symbol) return NULL;
    void *address = (void *)(object.base + symbol->st_value);
    return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? ((void *(*)(long))address)(0) : address;
}

const struct link_map *linked_libc(void) {
    const struct link_map *map = _r_debug.r_map;
    for (; map; map = map->l_next) {
        uintptr_t name = entry(linked_of(map), DT_SONAME);
        if (name && starts_with((const char *)table(linked_of(map), DT_STRTAB) + name, "libc.so.")) break;
    }
    return map;
}

const struct link_map *linked_probe(void) {
    const struct link_map *map = _r_debug.r_map;
    while (map && map->l_ld != _DYNAMIC) map = map->l_next;
    return map;
}

const struct link_map *linked_after(const struct link_map *map, const char *name) {
    while (map && (map = map->l_next) && !linked_symbol(linked_of(map), name)) continue;
    return map ? map : linked_libc();
}

void *linked_next(const char *name) {
    const struct link_map *map = linked_after(linked_probe(), name);
    return map ? linked_function(linked_of(map), name) : NULL;
}

/* Blocks pass between us and libc's own code, which uses the program's allocator. */
static bool allocates(const char *name) {
    return same(name, "malloc") || same(name, "calloc") || same(name, "realloc") || same(name, "free");
}

/* Our libraries are linked so that their slots stay writable. Code lies before the dynamic section. */
void timeloom_probe_trust_libc(const void *base, const void *dynamic) {
    const struct link_map *libc = linked_libc();
    struct linked ours = {(uintptr_t)base, dynamic};
    struct import import;
    for (size_t position = 0; libc && linked_import(ours, &position, &import);) {
        uintptr_t bound = (uintptr_t)*import.slot;
        if (ELF64_ST_TYPE(import.symbol->st_info) != STT_FUNC) continue;
        if ((bound >= libc->l_addr && bound < (uintptr_t)libc->l_ld) || allocates(import.name)) continue;
        void *own = linked_function(linked_of(libc), import.name);
        if (own) *import.slot = own;
    }
}

void linked_trust_libc(void) {
    static _Atomic bool trusted;
    if (trusted) return;
    trust_libc();
    trusted = true;
}
