/* Reduces the unwind tables of loaded code to steps, with the sampler's reader of those tables. */
#include "steps.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include "cfi.h"

enum { OP_DEREF = 0x06, OP_BREG0 = 0x70, ENTRY_CODE_SIZE = 64 };

struct search {
    uintptr_t address, start, end;
    const uint8_t *header; /* .eh_frame_hdr */
};

static int examine(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct search *search = argument, found = {search->address, UINTPTR_MAX, 0, NULL};
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_GNU_EH_FRAME) found.header = (const uint8_t *)start;
        if (part->p_type != PT_LOAD) continue;
        if (start < found.start) found.start = start;
        if (start + part->p_memsz > found.end) found.end = start + part->p_memsz;
    }
    if (found.address < found.start || found.address >= found.end) return 0;
    *search = found;
    return 1;
}

#if defined(__x86_64__) && !defined(DLFO_EH_SEGMENT_TYPE)
/* A wheel is built with the headers of an old glibc, and mostly runs on a new one. */
#define DLFO_EH_SEGMENT_TYPE PT_GNU_EH_FRAME
struct dl_find_object {
    uint64_t flags;
    void *map_start, *map_end, *link_map, *dlfo_eh_frame;
    uint64_t reserved[7];
};
#endif

#ifdef DLFO_EH_SEGMENT_TYPE
/* Since glibc 2.35. It takes no lock, which another thread might hold at a fork. */
static int (*find_object)(void *, struct dl_find_object *);

void steps_prepare(void) {
    struct dl_find_object object;
    if (!(find_object = dlsym(RTLD_DEFAULT, "_dl_find_object"))) dlerror();
    /* patch/preload has one under any glibc. */
    if (find_object && find_object((void *)steps_prepare, &object)) find_object = NULL;
}

static void find(struct search *search) {
    struct dl_find_object object;
    if (!find_object) {
        dl_iterate_phdr(examine, search);
    } else if (!find_object((void *)search->address, &object)) {
        search->header = object.dlfo_eh_frame;
    }
}
#else
void steps_prepare(void) {}
static void find(struct search *search) { dl_iterate_phdr(examine, search); }
#endif

/* The tables are trusted as far as C++ exceptions trust them: each record says how long it is. */
static bool tables_at(uintptr_t address, struct module *module) {
    struct search search = {.address = address};
    find(&search);
    if (!search.header || memcmp(search.header, "\x01\x1b\x03\x3b", 4)) return false; /* As linkers write. */
    struct cursor header = {search.header, 4, 12, (uintptr_t)search.header, false};
    uintptr_t frames = read_pointer(&header, 0x1b);
    module->frames = (struct cursor){(const uint8_t *)frames, 0, INT32_MAX, frames, false};
    module->table_size = read_unsigned(&header, 4);
    module->table = (struct table_row *)(search.header + 12);
    module->table_base = (uintptr_t)search.header;
    return true;
}

static enum base base_of(uint64_t number) {
    return number == STACK_POINTER ? BASE_SP : number == FRAME_POINTER ? BASE_BP : BASE_NONE;
}

/* Signal frames and realigned stacks need only a register plus an offset, and perhaps a load from there. */
static enum base simple_expression(const struct module *module, int32_t at, bool loads, int32_t *offset) {
    struct cursor c = module->frames;
    skip(&c, (uint32_t)at);
    uint64_t length = read_uleb(&c);
    c.end = c.at + length;
    enum base base = base_of(read_unsigned(&c, 1) - OP_BREG0);
    *offset = (int32_t)read_sleb(&c);
    if (loads && read_unsigned(&c, 1) != OP_DEREF) return BASE_NONE;
    return c.failed || c.at != c.end ? BASE_NONE : base;
}

static enum base saved_at(const struct module *module, struct rule rule, int32_t *offset) {
    if (rule.kind == AT_EXPRESSION) return simple_expression(module, rule.value, false, offset);
    *offset = rule.value;
    return rule.kind == AT_OFFSET ? BASE_CFA : BASE_NONE;
}

/* The loader's entry code, which runs constructors, has no entry to say that it is the root. */
static bool starts_loader(uintptr_t address) {
    const ElfW(Ehdr) *loader = (const void *)getauxval(AT_BASE);
    return loader && address - ((uintptr_t)loader + loader->e_entry) < ENTRY_CODE_SIZE;
}

struct step step_at(uintptr_t address) {
    const struct step outermost = {.cfa_base = BASE_SP}, unknown = {.pc_base = BASE_CFA};
    struct module module = {0};
    struct rules rules;
    if (!tables_at(address, &module) || !cfi_rules(&module, address, &rules))
        return starts_loader(address) ? outermost : unknown;
    if (rules.registers[PROGRAM_COUNTER].kind == UNDEFINED) return outermost;

    struct step step = {.cfa_offset = (int32_t)rules.cfa_offset, .signal_frame = rules.signal_frame};
    if (rules.cfa.kind == IN_REGISTER) step.cfa_base = base_of((uint64_t)rules.cfa.value);
    if ((step.cfa_is_stored = rules.cfa.kind == IS_EXPRESSION))
        step.cfa_base = simple_expression(&module, rules.cfa.value, true, &step.cfa_offset);
    step.pc_base = saved_at(&module, rules.registers[PROGRAM_COUNTER], &step.pc_offset);
    step.bp_base = saved_at(&module, rules.registers[FRAME_POINTER], &step.bp_offset);
    step.loses_bp = !step.bp_base && rules.registers[FRAME_POINTER].kind != SAME;
    return step.pc_base ? step : unknown;
}
