/* A process in a container names its files by paths that mean other files to us, or none. */
#pragma once

#include "interpreters.h"

/* As module_named, for a file that `pid` has mapped. A new module is examined for an interpreter, if those
 * are given. */
struct module *module_of_process(struct module **list, struct interpreters *interpreters, uint32_t pid,
                                 const char *path, struct build_id build_id, uint64_t inode);
