/* Logs the arguments and results of patched calls. Only the stubs of --args come here. */
#include "../probe/arguments.h"
#include "patch.h"

enum { RAX, RDX, RCX, RSI = 4, RDI, R8 = 8, R9, XMM0 = 17, ST0 = 33 }; /* As DWARF numbers them. */

struct state {
    const struct plan *plan;
    const struct registers *registers;
    const char *stack; /* Just above the return address. */
};

struct bits {
    uint64_t low, high;
};

/* Nothing on the way here has changed the vector registers. */
static struct bits in_vector_register(int number) {
    struct bits bits = {0, 0};
#define CASE(index) \
    case XMM0 + index: __asm__ volatile("movq %%xmm" #index ", %0" : "=m"(bits.low)); break;
    switch (number) {
        CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7)
    case ST0: __asm__ volatile("fstpt %0; fldt %0" : "+m"(bits));
    }
    return bits;
}

/* A value of 128 bits goes on in the register that the convention takes next. */
static struct bits in_registers(const struct state *state, int number) {
    const struct registers *all = state->registers;
    switch (number) {
    case RAX: return (struct bits){all->rax, all->rdx};
    case RDI: return (struct bits){all->rdi, all->rsi};
    case RSI: return (struct bits){all->rsi, all->rdx};
    case RDX: return (struct bits){all->rdx, all->rcx};
    case RCX: return (struct bits){all->rcx, all->r8};
    case R8: return (struct bits){all->r8, all->r9};
    case R9: return (struct bits){all->r9, 0};
    default: return in_vector_register(number);
    }
}

static bool fetch(const struct state *state, const struct patch_value *value, struct bits *bits) {
    *bits = (struct bits){value->number + (value->source == FROM_MODULE ? state->plan->bias : 0), 0};
    if (value->source >= 0) *bits = in_registers(state, value->source);
    if (value->source == FROM_STACK) {
        const uint64_t *words = (const uint64_t *)(state->stack + value->number);
        *bits = (struct bits){words[0], value->size > sizeof *words && !value->indirect ? words[1] : 0};
    }
    if (value->indirect && foreign_read((char *)bits, bits->low, value->size, false) < value->size)
        return false;
    if (value->size < sizeof bits->low) bits->low &= (UINT64_C(1) << 8 * value->size) - 1;
    return true;
}

/* The nearest double. The program's flags and modes of the x87 are put back. */
static uint64_t narrowed(struct bits extended) {
    uint64_t result, x87[14];
    __asm__ volatile("fnsave %1; fldt %2; fstpl %0; frstor %1" : "=m"(result), "=m"(x87) : "m"(extended));
    return result;
}

static const struct enumerator *enumerator_of(const char *table, const struct patch_value *value,
                                              uint64_t bits) {
    const struct enumerator *rows = (const struct enumerator *)(table + value->enumerators);
    for (size_t low = 0, high = value->enumerator_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (rows[middle].bits == bits) return &rows[middle];
        if (rows[middle].bits < bits) low = middle + 1;
        else high = middle;
    }
    return NULL;
}

static struct argument text(const char *bytes, size_t length) {
    return (struct argument){.type = ARGUMENT_TEXT, .number = length, .text = bytes};
}

static struct argument number(enum argument_type type, uint64_t bits) {
    return (struct argument){.type = type, .number = bits};
}

/* One that needs more than 64 bits becomes a text, in hexadecimal. */
static struct argument integer(struct bits bits, size_t size, bool is_signed, char *space) {
    enum { DIGITS = 32 };
    unsigned unused = size < sizeof bits.low ? 64 - 8 * (unsigned)size : 0;
    if (is_signed) bits.low = (uint64_t)((int64_t)(bits.low << unused) >> unused);
    if (size <= sizeof bits.low || bits.high == (is_signed ? -(bits.low >> 63) : 0))
        return number(is_signed ? ARGUMENT_SIGNED : ARGUMENT_UNSIGNED, bits.low);
    bool negative = is_signed && bits.high >> 63;
    if (negative) bits = (struct bits){-bits.low, ~bits.high + !bits.low};
    char *end = space + DIGITS + sizeof "-0x", *start = end;
    for (; bits.low | bits.high; bits = (struct bits){bits.low >> 4 | bits.high << 60, bits.high >> 4})
        *--start = "0123456789abcdef"[bits.low & 15];
    *--start = 'x', *--start = '0';
    if (negative) *--start = '-';
    return text(start, (size_t)(end - start));
}

/* What leads to no string is shown as an address. */
static struct argument string(uintptr_t address, char space[LONGEST_ARGUMENT_TEXT + 1]) {
    if (!address) return number(ARGUMENT_NONE, 0);
    size_t length = foreign_read(space, address, LONGEST_ARGUMENT_TEXT + 1, true);
    if (length && !space[length - 1]) return text(space, length - 1);
    return length > LONGEST_ARGUMENT_TEXT ? text(space, length) : number(ARGUMENT_POINTER, address);
}

static struct argument shown(const char *table, const struct patch_value *value, struct bits bits,
                             char *space) {
    const struct enumerator *named = enumerator_of(table, value, bits.low);
    if (named) return text(table + named->name, named->length);
    switch ((enum value_kind)value->kind) {
    case VALUE_BOOL: return number(ARGUMENT_BOOL, bits.low & 1);
    case VALUE_POINTER: return number(ARGUMENT_POINTER, bits.low);
    case VALUE_STRING: return string(bits.low, space);
    case VALUE_FLOAT:
        return number(value->size == sizeof(float) ? ARGUMENT_FLOAT : ARGUMENT_DOUBLE, bits.low);
    case VALUE_LONG_DOUBLE: return number(ARGUMENT_DOUBLE, narrowed(bits));
    case VALUE_CHAR:
        *space = (char)bits.low;
        return *space >= ' ' && *space <= '~' ? text(space, 1) : integer(bits, 1, true, space);
    default: return integer(bits, value->size, value->kind == VALUE_SIGNED, space);
    }
}

static __attribute__((noinline)) void log_values(const struct patch_site *site, uintptr_t program_sp) {
    struct state state = {plan_of(site), (const struct registers *)program_sp - 1,
                          (const char *)program_sp + sizeof program_sp};
    const char *table = plan_table(state.plan, TABLE_VALUES);
    bool enters = site->kind == SITE_ENTRY;
    char space[LONGEST_ARGUMENT_TEXT + 1];
    struct bits bits;
    for (const struct patch_value *value = (const void *)(table + site->values); value->name; value++) {
        if (!fetch(&state, value, &bits)) continue;
        struct argument argument = shown(table, value, bits, space);
        argument.name = enters ? table + value->name : RESULT_NAME;
        arguments_log(enters ? NOTE_ARGUMENT : NOTE_RESULT, 0, &argument);
    }
}

/* Not so if its enter was deferred or lost. Its values would then go to another call. */
static bool is_on_top(uintptr_t program_sp) {
    return !self.busy && self.top && self.top->site == PATCHED_SITE && self.top->sp == program_sp;
}

__attribute__((used)) void values_hook(struct patch_site *site, uintptr_t program_sp, uintptr_t bp) {
    const struct registers *registers = (const struct registers *)program_sp - 1;
    if (site->kind == SITE_SANDBOX) return foreign_notice_call(registers->rdi, registers->rsi);
    bool enters = site->kind == SITE_ENTRY;
    if (enters) stubs_hook(site, program_sp, bp);
    if (is_on_top(program_sp)) {
        /* By this, the hooks of the functions that are inlined into it know that it is still open. */
        self.top->caller = *(const uintptr_t *)program_sp;
        if (self.slot && arguments_wanted(enters ? site->code : self.top->code)) log_values(site, program_sp);
    }
    if (!enters) stubs_hook(site, program_sp, bp);
    NO_TAIL_CALL();
}
