#include "containers.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

/* Whether the process sees another file at the path than we do. `ours` gets the way to it. */
static bool is_elsewhere(uint32_t pid, const char *path, char ours[PATH_MAX]) {
    struct stat inside, outside;
    return *path == '/' && snprintf(ours, PATH_MAX, "/proc/%" PRIu32 "/root%s", pid, path) < PATH_MAX &&
           !stat(ours, &inside) &&
           (stat(path, &outside) || inside.st_dev != outside.st_dev || inside.st_ino != outside.st_ino);
}

struct module *module_of_process(struct module **list, struct interpreters *interpreters, uint32_t pid,
                                 const char *path, struct build_id build_id, uint64_t inode) {
    char ours[PATH_MAX];
    if (!build_id.size && is_elsewhere(pid, path, ours)) {
        struct module *alone = NULL;
        if (module_named(&alone, ours, build_id, inode)) build_id = alone->build_id;
        modules_free(alone);
    }
    const struct module *newest = *list;
    struct module *module = module_named(list, path, build_id, inode);
    if (*list == newest) return module;
    /* That way closes when the process ends, so all is read now. */
    char *named = module->path;
    uint64_t address;
    if (is_elsewhere(pid, path, ours)) {
        module->path = ours;
        module_address(module, 0, &address);
    }
    if (interpreters) interpreters_examine(interpreters, module);
    module->path = named;
    return module;
}
