/* Go has no .eh_frame. Its runtime's own table gives the size of the frame at each instruction, and
 * stripping keeps that. formats/symbols/go.py reads the names from it. */
#pragma once

#include "cfi.h"
#include "image.h"

/* NULL unless the file has code from Go 1.18 or later. */
struct go_table *go_load(const struct image *image);
void go_free(struct go_table *table);

/* False where the code is not Go's. `table` may be NULL. */
bool go_rules(const struct go_table *table, uint64_t address, struct rules *rules);
