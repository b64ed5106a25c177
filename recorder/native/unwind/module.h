/* An executable or library, and its unwind tables. */
#pragma once

#include <elf.h>

#include "../patch/plan.h"
#include "cursor.h"

enum { BUILD_ID_SIZE = 20 }; /* As much as a perf record holds. */

struct build_id {
    uint8_t size, bytes[BUILD_ID_SIZE];
};

/* A row of .eh_frame_hdr's table. Both count from `table_base`. */
struct table_row {
    int32_t start, entry;
};

struct module {
    struct module *next;
    char *path;
    struct build_id build_id;
    uint64_t inode; /* Tells builds apart where the kernel gives no build id. */
    bool loaded;    /* Whether the rest has been looked for. */
    uint64_t entry_point;
    uint64_t plt_start, plt_end; /* Where the tables leave the PLT out. */
    Elf64_Phdr *segments;
    size_t segment_count;
    struct cursor frames; /* .eh_frame */
    struct table_row *table;
    size_t table_size;
    uint64_t table_base;
    struct go_table *go;
    struct module *debug_frame; /* Has only `frames` and the table, for code that .eh_frame leaves out. */
    bool is_debug_frame;
    bool ends_stacks;  /* If the file cannot be read, no frame pointer stands in for its tables. */
    struct plan *plan; /* If its code is the stubs of a patched module. */
};

/* Finds or adds a module. NULL for code that has no file, and when memory runs out. */
struct module *module_named(struct module **list, const char *path, struct build_id build_id, uint64_t inode);

/* Turns a position in the file into an address as the module counts them. Reads the tables at first use. */
bool module_address(struct module *module, uint64_t offset, uint64_t *address);

/* A piece of the file, to be freed, or NULL. */
void *module_bytes(const struct module *module, uint64_t offset, uint64_t size);

void modules_free(struct module *list);
