#include "cfi.h"

#include <stdlib.h>

enum { REMEMBERED_LIMIT = 8, OMITTED = 0xff };

/* A frame description entry, with what it takes from its common entry. */
struct entry {
    uint64_t start, size, code_factor, data_factor, handlers, return_column;
    bool signal_frame;
    struct cursor initial, instructions;
};

static struct cursor record_at(const struct module *module, uint64_t at) {
    struct cursor c = module->frames;
    skip(&c, at);
    uint64_t length = read_unsigned(&c, 4);
    if (length == 0xffffffff) length = read_unsigned(&c, 8);
    if (!length || length > c.end - c.at) c.failed = true;
    else c.end = c.at + length;
    return c;
}

static bool read_entry(const struct module *module, uint64_t at, struct entry *entry) {
    struct cursor own = record_at(module, at);
    /* .debug_frame counts from its start, marks a common entry with all ones, and has a 64-bit form. */
    bool debug = module->is_debug_frame;
    size_t width = debug && own.at - at > 4 ? 8 : 4;
    uint64_t here = own.at, link = read_unsigned(&own, width);
    if (!debug && (!link || link > here)) return false;
    struct cursor common = record_at(module, debug ? link : here - link);
    if (read_signed(&common, width) != (debug ? UINT64_MAX : 0)) return false;
    uint64_t version = read_unsigned(&common, 1);
    struct cursor letters = common;
    while (read_unsigned(&common, 1)) continue;
    if (version == 4) skip(&common, 2);
    entry->code_factor = read_uleb(&common);
    entry->data_factor = read_sleb(&common);
    entry->return_column = version == 1 ? read_unsigned(&common, 1) : read_uleb(&common);
    if (entry->return_column >= REGISTER_COUNT) return false;

    unsigned encoding = 0, handlers_encoding = OMITTED;
    uint64_t letter = read_unsigned(&letters, 1);
    bool augmented = letter == 'z';
    if (letter && !augmented) return false;
    entry->signal_frame = false;
    if (augmented) {
        uint64_t length = read_uleb(&common);
        struct cursor data = common;
        skip(&common, length);
        while ((letter = read_unsigned(&letters, 1))) {
            if (letter == 'R') encoding = read_unsigned(&data, 1);
            else if (letter == 'P') read_pointer(&data, read_unsigned(&data, 1) & 0x0f);
            else if (letter == 'L') handlers_encoding = read_unsigned(&data, 1);
            else if (letter == 'S') entry->signal_frame = true;
            else if (letter != 'B' && letter != 'G') return false; /* AArch64's second key, and its tags. */
        }
    }
    entry->start = read_pointer(&own, encoding);
    entry->size = read_pointer(&own, encoding & 0x0f);
    uint64_t size = augmented ? read_uleb(&own) : 0;
    struct cursor data = own, raw = own;
    bool handles = handlers_encoding != OMITTED && read_pointer(&raw, handlers_encoding & 0x0f);
    entry->handlers = handles ? read_pointer(&data, handlers_encoding) : 0;
    skip(&own, size);
    entry->initial = common;
    entry->instructions = own;
    return !own.failed && !common.failed;
}

static void set(struct rules *rules, uint64_t number, enum rule_kind kind, uint64_t value) {
    if (number < REGISTER_COUNT) rules->registers[number] = (struct rule){kind, (int32_t)value};
}

static void restore(struct rules *rules, const struct rules *initial, uint64_t number) {
    if (number < REGISTER_COUNT) rules->registers[number] = initial->registers[number];
}

static uint64_t skip_expression(struct cursor *c) {
    uint64_t start = c->at;
    skip(c, read_uleb(c));
    return start;
}

/* Runs DW_CFA instructions until they pass `address`. */
static bool run(const struct entry *entry, struct cursor c, uint64_t address, struct rules *rules) {
    const struct rules initial = *rules;
    struct rules *remembered[REMEMBERED_LIMIT] = {0}; /* Taken as needed, as this can be on a small stack. */
    size_t depth = 0;
    uint64_t location = entry->start, factor = entry->data_factor;
    while (c.at < c.end && location <= address) {
        uint64_t code = read_unsigned(&c, 1), operand = code & 0x3f;
        if (code & 0xc0) code &= 0xc0;
        else if ((code >= 0x05 && code <= 0x09) || code == 0x0c || code == 0x0d || code == 0x2f ||
                 (code >= 0x10 && code <= 0x16 && code != 0x13))
            operand = read_uleb(&c); /* These begin with a register. */
        switch (code) {
        case 0x00: break;                                                            /* nop */
        case 0x40: location += operand * entry->code_factor; break;                  /* advance_loc */
        case 0x02: case 0x03: case 0x04:                                             /* advance_loc1, 2, 4 */
            location += read_unsigned(&c, (size_t)1 << (code - 2)) * entry->code_factor;
            break;
        case 0x80: case 0x05: set(rules, operand, AT_OFFSET, read_uleb(&c) * factor); break; /* offset */
        case 0x11: set(rules, operand, AT_OFFSET, read_sleb(&c) * factor); break;    /* offset_extended_sf */
        case 0x2f: set(rules, operand, AT_OFFSET, -read_uleb(&c) * factor); break;   /* negative_offset */
        case 0x14: set(rules, operand, IS_OFFSET, read_uleb(&c) * factor); break;    /* val_offset */
        case 0x15: set(rules, operand, IS_OFFSET, read_sleb(&c) * factor); break;    /* val_offset_sf */
        case 0xc0: case 0x06: restore(rules, &initial, operand); break;              /* restore */
        case 0x07: set(rules, operand, UNDEFINED, 0); break;                         /* undefined */
        case 0x08: set(rules, operand, SAME, 0); break;                              /* same_value */
        case 0x09: set(rules, operand, IN_REGISTER, read_uleb(&c)); break;           /* register */
        case 0x10: set(rules, operand, AT_EXPRESSION, skip_expression(&c)); break;   /* expression */
        case 0x16: set(rules, operand, IS_EXPRESSION, skip_expression(&c)); break;   /* val_expression */
        case 0x0a:                                                                   /* remember_state */
            if (depth == REMEMBERED_LIMIT) return false;
            if (!remembered[depth]) remembered[depth] = __builtin_alloca(sizeof *rules);
            *remembered[depth++] = *rules;
            break;
        case 0x0b:                                                                   /* restore_state */
            if (!depth) return false;
            *rules = *remembered[--depth];
            break;
        case 0x0c: case 0x12: case 0x0d:                                     /* def_cfa, _sf and _register */
            rules->cfa = (struct rule){IN_REGISTER, (int32_t)operand};
            if (code != 0x0d)
                rules->cfa_offset = (int64_t)(code == 0x0c ? read_uleb(&c) : read_sleb(&c) * factor);
            break;
        case 0x0e: rules->cfa_offset = (int64_t)read_uleb(&c); break;                /* def_cfa_offset */
        case 0x13: rules->cfa_offset = (int64_t)(read_sleb(&c) * factor); break;     /* def_cfa_offset_sf */
        case 0x0f: rules->cfa = (struct rule){IS_EXPRESSION, (int32_t)skip_expression(&c)}; break;
        case 0x2e: read_uleb(&c); break;                                             /* GNU_args_size */
        case 0x2c: case 0x2d: /* negate_ra_state, which may be ignored: every address is taken as signed. */
            if (MACHINE != EM_AARCH64) return false;
            break;
        default: return false;
        }
    }
    return !c.failed;
}

static bool read_row(const struct module *module, size_t row, struct entry *entry) {
    return read_entry(
        module, module->table_base - module->frames.address + (uint64_t)module->table[row].entry, entry);
}

static struct extent extent_of(const struct entry *entry) {
    return (struct extent){entry->start, entry->start + entry->size, entry->handlers};
}

struct extent cfi_extent(const struct module *module, size_t row) {
    struct entry entry;
    return read_row(module, row, &entry) ? extent_of(&entry) : (struct extent){0};
}

static bool entry_at(const struct module *module, uint64_t address, struct entry *entry) {
    int64_t wanted = (int64_t)(address - module->table_base);
    size_t low = 0, high = module->table_size;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (module->table[middle].start <= wanted) low = middle + 1;
        else high = middle;
    }
    return low && read_row(module, low - 1, entry) && address - entry->start < entry->size;
}

struct extent cfi_extent_at(const struct module *module, uint64_t address) {
    struct entry entry;
    return entry_at(module, address, &entry) ? extent_of(&entry) : (struct extent){0};
}

bool cfi_rules(const struct module *module, uint64_t address, struct rules *rules) {
    struct entry entry;
    if (!entry_at(module, address, &entry)) return false;
    *rules = (struct rules){.cfa.kind = UNDEFINED, .signal_frame = entry.signal_frame};
    if (!run(&entry, entry.initial, address, rules) || !run(&entry, entry.instructions, address, rules))
        return false;
    if (entry.return_column != PROGRAM_COUNTER) {
        struct rule link = rules->registers[entry.return_column];
        if (link.kind == SAME) link = (struct rule){IN_REGISTER, (int32_t)entry.return_column};
        rules->registers[PROGRAM_COUNTER] = link;
    }
    return true;
}

static int by_start(const void *a, const void *b) {
    int32_t left = ((const struct table_row *)a)->start, right = ((const struct table_row *)b)->start;
    return (left > right) - (left < right);
}

void cfi_index(struct module *module) {
    size_t capacity = module->frames.end / 16 + 1; /* No entry that describes code is shorter. */
    if (!(module->table = calloc(capacity, sizeof *module->table))) return;
    module->table_base = module->frames.address;
    for (uint64_t at = 0; module->table_size < capacity;) {
        struct cursor record = record_at(module, at);
        struct entry entry;
        if (record.failed) break;
        /* A linker leaves the entries of code that it drops, with a start of 0 or of all ones. */
        if (read_entry(module, at, &entry) && entry.size && entry.start + 1 > 1)
            module->table[module->table_size++] =
                (struct table_row){(int32_t)(entry.start - module->table_base), (int32_t)at};
        at = record.end;
    }
    qsort(module->table, module->table_size, sizeof *module->table, by_start);
}
