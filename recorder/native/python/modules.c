/* Finds the module of a function that has no globals to name it: one that Cython or numba has compiled. */
#include <string.h>

#include "python.h"

static bool ends_with_name(const char *whole, const char *end) {
    size_t extra = strlen(whole) - strlen(end);
    return strlen(whole) >= strlen(end) && !strcmp(whole + extra, end) && (!extra || whole[extra - 1] == '.');
}

/* How sure it is that a module is a file's. Cython's paths lead from wherever it ran, so only their ends can
 * be compared with the name of an extension. */
static size_t likeness(const char *name, object *module, const char *file, const char *dotted) {
    char path[TEXT_BYTES];
    object *names = py.PyModule_GetDict(module);
    python_text(names ? py.PyDict_GetItemString(names, "__file__") : NULL, path);
    if (!strcmp(path, file)) return SIZE_MAX;
    if (!strstr(path, ".so")) return 0;
    return ends_with_name(dotted, name) ? strlen(name) : ends_with_name(name, dotted) ? strlen(dotted) : 0;
}

void python_module_of(const char *file, char found[TEXT_BYTES]) {
    char dotted[TEXT_BYTES], name[TEXT_BYTES], *suffix = strrchr(strcpy(dotted, file), '.');
    if (suffix) *suffix = '\0';
    for (char *slash = dotted; (slash = strchr(slash, '/'));) *slash = '.';
    object *modules = py.PyDict_Copy(py.PyImport_GetModuleDict()), *key, *module;
    size_t best = 0;
    for (intptr_t position = 0; modules && py.PyDict_Next(modules, &position, &key, &module);) {
        python_text(key, name);
        if (!ends_with_name(dotted, name) && !ends_with_name(name, dotted) && strcmp(name, "__main__"))
            continue;
        size_t score = likeness(name, module, file, dotted);
        if (score > best) best = score, strcpy(found, name);
    }
    python_succeeded(modules);
}
