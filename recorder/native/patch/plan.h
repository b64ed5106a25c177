/* How one module is to be patched. recorder/patching/plan.py writes this into a memfd, which each process
 * maps near the module. Its last table is the stubs' code. docs/patching.md explains the design.
 *
 * An address is as in the module's symbol table, and an offset counts from the start of the plan. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PLAN_NAME "/memfd:timeloom-stubs-" /* Then the recorder's descriptor. */

enum table {
    TABLE_SITES,  /* struct patch_site */
    TABLE_RANGES, /* struct patched_range, in order */
    TABLE_ROWS,   /* struct stub_row, in order */
    TABLE_EDITS,  /* struct edit. Later ones go over earlier ones. */
    TABLE_OLD,    /* The bytes of all edits, as the module has them, */
    TABLE_NEW,    /* and as it will. */
    /* Offsets of 32-bit numbers to which the probe adds: */
    TABLE_TO_MODULE, /* the distance from the plan to the module, */
    TABLE_TO_PLAN,   /* the opposite, */
    TABLE_TO_THREAD, /* where each thread keeps the address of its cells, */
    TABLE_TO_CELLS,  /* and the bytes before the plan's first cell. */
    TABLE_VALUES, /* Lists of struct patch_value, and what those refer to. */
    TABLE_CODE,
    TABLES,
};

enum plan_trait { PLAN_OF_LIBC = 1, PLAN_OF_INTERPRETER = 2, PLAN_WATCHES_SECCOMP = 4 };
enum { PLAN_PATH_BYTES = 4096 };

struct plan {
    void (*trampoline)(void), (*values_trampoline)(void); /* Stubs call through these. */
    uint32_t first_cell;
    uint32_t trusted_filters; /* How many seccomp filters the recorder has, if they allow process_vm_readv. */
    uint32_t traits;
    uint32_t start, end; /* Of the module, */
    uint32_t edits_start, edits_end; /* and of what changes in it. */
    uint32_t code_shift; /* The address of the module's code, less its offset in the file. */
    uint32_t size;
    struct {
        uint32_t offset, count;
    } tables[TABLES];
    char path[PLAN_PATH_BYTES];

    /* Each process fills in the rest. */
    struct plan *next;
    uintptr_t bias;
    uint32_t module;
    _Atomic bool live;
};
enum { PLAN_HEADER_BYTES = 4352 };
_Static_assert(sizeof(struct plan) <= PLAN_HEADER_BYTES, "");

enum site_kind {
    SITE_ENTRY,
    SITE_EXIT,
    SITE_LANDING, /* Where an exception or a longjmp comes to rest. */
    SITE_LOADER,  /* Where the loader tells debuggers that its list of modules has changed. */
    SITE_SANDBOX, /* The entry of a function through which the program can turn seccomp on. */
};

/* What a stub hands to the probe. */
struct patch_site {
    uint32_t offset, address;
    uint32_t cell; /* From the plan's first. */
    uint16_t kind, kept; /* A function that is kept is never throttled. */
    _Atomic uint32_t code;
    uint32_t values; /* This and the offsets below count from the start of TABLE_VALUES. */
};

enum value_kind {
    VALUE_SIGNED,
    VALUE_UNSIGNED,
    VALUE_BOOL,
    VALUE_CHAR,
    VALUE_POINTER,
    VALUE_STRING,
    VALUE_FLOAT,
    VALUE_LONG_DOUBLE,
};

/* A value is in a register, by DWARF's numbers, or it is: */
enum {
    FROM_STACK = -1,   /* `number` bytes above the return address, */
    FROM_MODULE = -2,  /* the address `number` in the module, */
    FROM_NOWHERE = -3, /* or `number` itself. */
};

/* An argument or a result. A list of them ends where `name` is 0. */
struct patch_value {
    uint64_t number;
    uint32_t name;
    uint32_t enumerators, enumerator_count; /* In the order of their bits. */
    int8_t source;
    uint8_t kind, size;
    bool indirect; /* Whether the source has its address. */
};

struct enumerator {
    uint64_t bits;
    uint32_t name, length;
};

/* A part of a patched function, and the offset of its entry's site. */
struct patched_range {
    uint32_t start, end, site;
};

/* From `offset` on, a stub stands for the instruction at `address`, and has pushed `depth` bytes. */
struct stub_row {
    uint32_t offset, address;
    uint16_t depth, ours; /* What is not ours is that instruction itself. */
};

struct edit {
    uint32_t address, size;
};

static inline void *plan_table(const struct plan *plan, enum table table) {
    return (char *)plan + plan->tables[table].offset;
}

/* The last row of a table whose first word is at most `key`, or NULL. */
static inline const void *plan_search(const struct plan *plan, enum table table, size_t row_size,
                                      uint64_t key) {
    const char *rows = plan_table(plan, table);
    size_t low = 0, high = plan->tables[table].count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (*(const uint32_t *)(rows + middle * row_size) <= key) low = middle + 1;
        else high = middle;
    }
    return low ? rows + (low - 1) * row_size : NULL;
}

static inline const struct stub_row *plan_row(const struct plan *plan, uint64_t offset) {
    return offset < plan->size ? plan_search(plan, TABLE_ROWS, sizeof(struct stub_row), offset) : NULL;
}
