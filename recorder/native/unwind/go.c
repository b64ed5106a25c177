#include "go.h"

#include <stdlib.h>

#define MAGIC_1_18 UINT32_C(0xfffffff0)
#define MAGIC_1_20 UINT32_C(0xfffffff1)

enum { QUANTUM = MACHINE == EM_AARCH64 ? 4 : 1 }; /* Distances in code are multiples of this. */
enum { TOP_FRAME = 1, WRITES_STACK_POINTER = 2 };
enum { TEXT_IN_MODULE = 22 * 8 }; /* Where the runtime's record of the module has the start of the code. */

/* The last five count from the header. */
struct header {
    uint32_t magic;
    uint8_t zeros[2], quantum, pointer_size;
    uint64_t function_count, file_count, text, names, units, files, values, functions;
};

struct go_table {
    uint8_t *section;
    struct cursor all; /* From the header on. */
    struct header header;
};

static bool is_header(const struct header *h, uint64_t room) {
    return (h->magic == MAGIC_1_18 || h->magic == MAGIC_1_20) && !h->zeros[0] && !h->zeros[1] &&
           h->quantum == QUANTUM && h->pointer_size == 8 && h->names >= sizeof *h && h->names < h->units &&
           h->units < h->files && h->files < h->values && h->values < h->functions && h->functions < room &&
           h->function_count < (room - h->functions) / 8;
}

struct go_table *go_load(const struct image *image) {
    if (!image_section(image, ".go.buildinfo").sh_size) return NULL;
    Elf64_Shdr section = image_section(image, ".gopclntab");
    if (!section.sh_size) section = image_section(image, ".data.rel.ro.gopclntab");
    if (!section.sh_size) section = image_section(image, ".data.rel.ro"); /* A C linker puts it in here. */
    uint8_t *data = image_read(image, section.sh_offset, section.sh_size);
    struct header header;
    for (uint64_t at = 0; data && at + sizeof header <= section.sh_size; at += 8) {
        memcpy(&header, data + at, sizeof header);
        if (!is_header(&header, section.sh_size - at)) continue;
        Elf64_Shdr module = image_section(image, ".go.module"); /* Since Go 1.26, the header lacks it. */
        header.text = module.sh_size ? image_pointer(image, &module, TEXT_IN_MODULE)
                                     : image_pointer(image, &section, at + offsetof(struct header, text));
        struct go_table *table = header.text ? malloc(sizeof *table) : NULL;
        if (!table) break;
        *table = (struct go_table){data, {.data = data + at, .end = section.sh_size - at}, header};
        return table;
    }
    free(data);
    return NULL;
}

void go_free(struct go_table *table) {
    if (table) free(table->section);
    free(table);
}

static struct cursor cursor_at(const struct go_table *table, uint64_t at) {
    struct cursor c = table->all;
    skip(&c, at);
    return c;
}

static uint64_t number_at(const struct go_table *table, uint64_t at, size_t size) {
    struct cursor c = cursor_at(table, at);
    return read_unsigned(&c, size);
}

/* Where the record of the function is, or 0. The index has pairs of a start and a record, then the end. */
static uint64_t function_at(const struct go_table *table, uint64_t offset) {
    uint64_t index = table->header.functions, count = table->header.function_count, low = 0, high = count + 1;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (number_at(table, index + 8 * middle, 4) <= offset) low = middle + 1;
        else high = middle;
    }
    return low && low <= count ? index + number_at(table, index + 8 * low - 4, 4) : 0;
}

static bool is_named(const struct go_table *table, uint64_t function, const char *name) {
    struct cursor c = cursor_at(table, table->header.names + number_at(table, function + 4, 4));
    return c.end - c.at > strlen(name) && !memcmp(c.data + c.at, name, strlen(name) + 1);
}

/* How far the stack pointer is below its value at the entry. Negative if the table does not say. */
static int32_t frame_size(const struct go_table *table, uint64_t function, uint64_t offset) {
    uint64_t start = number_at(table, function + 16, 4), end = number_at(table, function, 4);
    struct cursor c = cursor_at(table, table->header.values + start);
    uint32_t value = UINT32_MAX;
    for (bool first = true; start; first = false) {
        uint32_t change = (uint32_t)read_uleb(&c);
        if (c.failed || (!change && !first)) break;
        value += -(change & 1) ^ change >> 1;
        if (offset < (end += read_uleb(&c) * QUANTUM)) return (int32_t)value;
    }
    return -1;
}

#if defined(__aarch64__) && !defined(__ILP32__)

static void describe(struct rules *rules, int32_t size, bool switches) {
    struct rule *registers = rules->registers;
    int64_t pushed = rules->signal_frame ? 16 : 0; /* The signal's handler saved the link register. */
    if (switches) rules->cfa.kind = UNDEFINED;
    rules->cfa_offset = size + pushed;
    registers[PROGRAM_COUNTER] = (struct rule){IN_REGISTER, LINK_REGISTER};
    if (size) registers[PROGRAM_COUNTER] = (struct rule){AT_OFFSET, (int32_t)-rules->cfa_offset};
    registers[FRAME_POINTER] = (struct rule){IS_OFFSET, -8};
    if (pushed) registers[LINK_REGISTER] = (struct rule){AT_OFFSET, -16};
}

#else

static void describe(struct rules *rules, int32_t size, bool switches) {
    if (switches) rules->cfa = (struct rule){size ? IN_REGISTER : UNDEFINED, FRAME_POINTER};
    rules->cfa_offset = switches ? 16 : (int64_t)size + 8;
    rules->registers[PROGRAM_COUNTER] = (struct rule){AT_OFFSET, -8};
    if (size) rules->registers[FRAME_POINTER] = (struct rule){AT_OFFSET, -16};
}

#endif

bool go_rules(const struct go_table *table, uint64_t address, struct rules *rules) {
    uint64_t function = table ? function_at(table, address - table->header.text) : 0;
    int32_t size = function ? frame_size(table, function, address - table->header.text) : -1;
    if (size < 0) return false;
    uint64_t flags = number_at(table, function + (table->header.magic == MAGIC_1_18 ? 37 : 41), 1);
    /* A signal's handler makes up the call of this one, which so returns to the interrupted instruction. */
    *rules = (struct rules){.cfa = {IN_REGISTER, STACK_POINTER},
                            .signal_frame = is_named(table, function, "runtime.asyncPreempt")};
    describe(rules, size, flags & WRITES_STACK_POINTER);
    /* mcall leaves its goroutine for good, to run the scheduler. */
    if (flags & TOP_FRAME || is_named(table, function, "runtime.mcall"))
        rules->registers[PROGRAM_COUNTER].kind = UNDEFINED;
    return true;
}
