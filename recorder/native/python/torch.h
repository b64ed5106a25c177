#pragma once

#include <stdint.h>

/* The code of an OpenMP construct, named after the PyTorch operator that this thread is in; or 0 outside
 * any. */
__attribute__((visibility("hidden"))) uint32_t torch_construct(const char *construct);
