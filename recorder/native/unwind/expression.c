#include "expression.h"

enum { DEPTH_LIMIT = 32, STEP_LIMIT = 256 };

static bool combine(uint64_t code, uint64_t a, uint64_t b, uint64_t *result) {
    switch (code) {
    case 0x1a: *result = a & b; break;
    case 0x1c: *result = a - b; break;
    case 0x1e: *result = a * b; break;
    case 0x21: *result = a | b; break;
    case 0x22: *result = a + b; break;
    case 0x24: *result = b < 64 ? a << b : 0; break;
    case 0x25: *result = b < 64 ? a >> b : 0; break;
    case 0x26: *result = (uint64_t)((int64_t)a >> (b < 64 ? b : 63)); break;
    case 0x27: *result = a ^ b; break;
    case 0x29: *result = a == b; break;
    case 0x2a: *result = (int64_t)a >= (int64_t)b; break;
    case 0x2b: *result = (int64_t)a > (int64_t)b; break;
    case 0x2c: *result = (int64_t)a <= (int64_t)b; break;
    case 0x2d: *result = (int64_t)a < (int64_t)b; break;
    case 0x2e: *result = a != b; break;
    default: return false;
    }
    return true;
}

bool evaluate(const struct module *module, uint32_t at, const struct registers *registers,
              const struct stack_copy *stack, const uint64_t *cfa, uint64_t *result) {
    struct cursor c = module->frames;
    skip(&c, at);
    uint64_t size = read_uleb(&c), values[DEPTH_LIMIT];
    size_t start = c.at, depth = 0;
    if (c.failed || size > c.end - c.at) return false;
    c.end = c.at + size;
    if (cfa) values[depth++] = *cfa;

    for (int steps = 0; c.at < c.end; steps++) {
        if (steps == STEP_LIMIT || depth == DEPTH_LIMIT) return false;
        uint64_t code = read_unsigned(&c, 1), value;
        if (code >= 0x30 && code <= 0x4f) { /* lit */
            values[depth++] = code - 0x30;
        } else if ((code >= 0x70 && code <= 0x8f) || code == 0x92) { /* breg, bregx */
            if (!register_read(registers, code == 0x92 ? read_uleb(&c) : code - 0x70, &value)) return false;
            values[depth++] = value + read_sleb(&c);
        } else if (code >= 0x08 && code <= 0x0f) { /* const1u to const8s */
            size_t width = (size_t)1 << ((code - 0x08) / 2);
            values[depth++] = code & 1 ? read_signed(&c, width) : read_unsigned(&c, width);
        } else if (code == 0x10 || code == 0x11) { /* constu, consts */
            values[depth++] = read_leb(&c, code == 0x11);
        } else if (code == 0x12 || code == 0x14 || code == 0x15) { /* dup, over, pick */
            uint64_t back = code == 0x15 ? read_unsigned(&c, 1) : code == 0x14;
            if (back >= depth) return false;
            values[depth] = values[depth - 1 - back];
            depth++;
        } else if (code == 0x2f || code == 0x28) { /* skip, bra */
            uint64_t distance = read_signed(&c, 2);
            if (code == 0x28 && !depth) return false;
            if (code == 0x2f || values[--depth]) c.at += distance;
            if (c.at < start || c.at > c.end) return false;
        } else if (code == 0x96) { /* nop */
            continue;
        } else if (!depth) {
            return false;
        } else if (code == 0x06) { /* deref */
            if (!stack_read(stack, values[depth - 1], &values[depth - 1])) return false;
        } else if (code == 0x13) { /* drop */
            depth--;
        } else if (code == 0x1f || code == 0x20) { /* neg, not */
            values[depth - 1] = ~values[depth - 1] + (code == 0x1f);
        } else if (code == 0x23) { /* plus_uconst */
            values[depth - 1] += read_uleb(&c);
        } else if (depth < 2) {
            return false;
        } else if (code == 0x16) { /* swap */
            value = values[depth - 1];
            values[depth - 1] = values[depth - 2];
            values[depth - 2] = value;
        } else {
            depth--;
            if (!combine(code, values[depth - 1], values[depth], &values[depth - 1])) return false;
        }
    }
    if (c.failed || !depth) return false;
    *result = values[depth - 1];
    return true;
}
