#include "interpreters.h"

#include <search.h>
#include <stdlib.h>

#include "../cpython/cpython.h"

/* A module that holds an interpreter. Addresses are as the module counts them. */
struct build {
    struct build *next;
    const struct module *module;
    uint64_t version, runtime;
    uint64_t text_offset, text_address;
};

static char *contents(const struct module *module, const Elf64_Shdr *section) {
    return module_bytes(module, section->sh_offset, section->sh_size);
}

static bool is_named(const char *strings, uint64_t size, uint64_t at, const char *name) {
    return strings && at + strlen(name) < size && !memcmp(strings + at, name, strlen(name) + 1);
}

static uint64_t version_in(const struct module *module, const Elf64_Shdr *sections, size_t count,
                           const Elf64_Shdr *table) {
    if (!table || table->sh_link >= count) return 0;
    Elf64_Sym *symbols = (Elf64_Sym *)contents(module, table);
    char *strings = contents(module, &sections[table->sh_link]);
    uint64_t *value = NULL;
    for (size_t i = 0; symbols && !value && i < table->sh_size / sizeof *symbols; i++) {
        if (!is_named(strings, sections[table->sh_link].sh_size, symbols[i].st_name, "Py_Version") ||
            symbols[i].st_shndx >= count)
            continue;
        const Elf64_Shdr *home = &sections[symbols[i].st_shndx];
        value = module_bytes(module, symbols[i].st_value - home->sh_addr + home->sh_offset, sizeof *value);
    }
    uint64_t version = value ? *value : 0;
    free(value);
    free(strings);
    free(symbols);
    return version;
}

void interpreters_examine(struct interpreters *all, const struct module *module) {
    Elf64_Ehdr *header = module_bytes(module, 0, sizeof *header);
    size_t count = header && header->e_ident[EI_CLASS] == ELFCLASS64 ? header->e_shnum : 0;
    Elf64_Shdr *sections = count && header->e_shstrndx < count
                               ? module_bytes(module, header->e_shoff, count * sizeof *sections)
                               : NULL;
    char *names = sections ? contents(module, &sections[header->e_shstrndx]) : NULL;
    const Elf64_Shdr *runtime = NULL, *text = NULL, *symbols = NULL;
    for (const Elf64_Shdr *each = sections; names && each < sections + count; each++) {
        uint64_t size = sections[header->e_shstrndx].sh_size;
        if (is_named(names, size, each->sh_name, ".PyRuntime")) runtime = each;
        if (is_named(names, size, each->sh_name, ".text")) text = each;
        if (each->sh_type == SHT_DYNSYM) symbols = each;
    }
    struct build *build = runtime && text ? malloc(sizeof *build) : NULL;
    if (build) {
        *build =
            (struct build){all->builds,      module,          version_in(module, sections, count, symbols),
                           runtime->sh_addr, text->sh_offset, text->sh_addr};
        all->builds = build;
    }
    free(names);
    free(sections);
    free(header);
}

static int by_pid(const void *one, const void *other) {
    uint32_t a = ((const struct interpreter *)one)->pid, b = ((const struct interpreter *)other)->pid;
    return (a > b) - (a < b);
}

/* A process keeps its first: an extension may load a libpython that never runs. */
static void add(struct interpreters *all, struct interpreter interpreter) {
    struct interpreter *copy = malloc(sizeof *copy);
    if (!copy) return;
    *copy = interpreter;
    copy->serial = ++all->serials;
    pthread_mutex_lock(&all->lock);
    struct interpreter **place = tsearch(copy, &all->by_pid, by_pid);
    if (!place || *place != copy) free(copy);
    pthread_mutex_unlock(&all->lock);
}

bool interpreters_map(struct interpreters *all, uint32_t pid, struct mapping mapping) {
    for (const struct build *build = all->builds; build; build = build->next) {
        uint64_t inside = build->text_offset - mapping.offset;
        if (build->module != mapping.module || inside >= mapping.end - mapping.start) continue;
        uint64_t runtime = mapping.start + inside - build->text_address + build->runtime;
        add(all, (struct interpreter){pid, 0, build->version, runtime, build->module, false});
        return cpython_knows(build->version);
    }
    return false;
}

void interpreters_patch(struct interpreters *all, uint32_t pid, struct module *stubs) {
    struct interpreter interpreter;
    uint64_t address;
    if (!interpreters_find(all, pid, &interpreter)) return;
    module_address(stubs, 0, &address);
    if (!stubs->plan || strcmp(stubs->plan->path, interpreter.module->path)) return;
    interpreters_forget(all, pid);
    interpreter.patched = true;
    add(all, interpreter);
}

void interpreters_fork(struct interpreters *all, uint32_t pid, uint32_t parent) {
    struct interpreter inherited;
    interpreters_forget(all, pid);
    if (!interpreters_find(all, parent, &inherited)) return;
    inherited.pid = pid;
    add(all, inherited);
}

void interpreters_forget(struct interpreters *all, uint32_t pid) {
    struct interpreter key = {.pid = pid};
    pthread_mutex_lock(&all->lock);
    struct interpreter **place = tfind(&key, &all->by_pid, by_pid), *found = place ? *place : NULL;
    tdelete(&key, &all->by_pid, by_pid);
    pthread_mutex_unlock(&all->lock);
    free(found);
}

bool interpreters_find(struct interpreters *all, uint32_t pid, struct interpreter *found) {
    struct interpreter key = {.pid = pid};
    pthread_mutex_lock(&all->lock);
    struct interpreter **place = tfind(&key, &all->by_pid, by_pid);
    if (place) *found = **place;
    pthread_mutex_unlock(&all->lock);
    return place;
}

void interpreters_free(struct interpreters *all) {
    tdestroy(all->by_pid, free);
    for (struct build *next; all->builds; all->builds = next) {
        next = all->builds->next;
        free(all->builds);
    }
}
