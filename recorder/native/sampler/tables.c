/* A file's unwind tables, for recorder/patching/frames.py. */
#include "../unwind/cfi.h"

#define EXPORT __attribute__((visibility("default")))

/* `path` is absolute. NULL if memory runs out. */
EXPORT struct module *tables_open(const char *path, uint64_t *rows) {
    struct module *list = NULL, *module = module_named(&list, path, (struct build_id){0}, 0);
    if (module) module_address(module, 0, rows);
    *rows = module ? module->table_size : 0;
    return module;
}

EXPORT void tables_close(struct module *module) { modules_free(module); }

EXPORT void tables_extents(const struct module *module, struct extent *extents) {
    for (size_t row = 0; row < module->table_size; row++) extents[row] = cfi_extent(module, row);
}

/* Whether the return address is on top of the stack there, as it is at an entry and at an exit. */
EXPORT bool tables_frameless(const struct module *module, uint64_t address) {
    struct rules rules;
    if (!cfi_rules(module, address, &rules) || rules.signal_frame) return false;
    struct rule caller = rules.registers[PROGRAM_COUNTER];
    return rules.cfa.kind == IN_REGISTER && rules.cfa.value == STACK_POINTER && rules.cfa_offset == 8 &&
           caller.kind == AT_OFFSET && caller.value == -8;
}
