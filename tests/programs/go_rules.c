/* Compares the rules from Go's own table with those of .debug_frame, at every address of a Go program.
 * Prints for how many they agree, and for how many they do not. */
#include <stdio.h>

#include "../../recorder/native/unwind/go.h"

static bool same(struct rule a, struct rule b) { return a.kind == b.kind && a.value == b.value; }

int main(int count, char **words) {
    struct image image = image_open(words[count - 1]);
    struct go_table *table = go_load(&image);
    Elf64_Shdr text = image_section(&image, ".text");
    struct module dwarf = {.is_debug_frame = true};
    dwarf.frames.data = image_dwarf(&image, "debug_frame", &dwarf.frames.end);
    cfi_index(&dwarf);
    size_t agreed = 0, differed = 0;
    for (uint64_t address = text.sh_addr; address < text.sh_addr + text.sh_size; address += 4) {
        struct rules ours, theirs;
        if (!go_rules(table, address, &ours) || !cfi_rules(&dwarf, address, &theirs)) continue;
        /* .debug_frame knows nothing of roots, of signals, or of code that changes its stack. */
        struct rule caller = ours.registers[PROGRAM_COUNTER];
        if (caller.kind == UNDEFINED || ours.signal_frame || !same(ours.cfa, theirs.cfa)) continue;
        bool equal = ours.cfa_offset == theirs.cfa_offset && same(caller, theirs.registers[PROGRAM_COUNTER]);
        agreed += equal;
        differed += !equal;
    }
    printf("%zu %zu\n", agreed, differed);
}
