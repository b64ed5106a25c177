/* What a Python function's region is called, whether its calls are logged or sampled. */
#include <string.h>

#include "cpython.h"

enum { FUNCTION_NAME = 24, BYTES_SIZE = 0, BYTES_DATA = 16 }; /* After the head. */

#define STARTS_WITH(text, start) (!strncmp(text, start, sizeof(start) - 1))

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static void append(char text[CPYTHON_TEXT], const char *more) {
    size_t used = strlen(text), size = strnlen(more, CPYTHON_TEXT - 1 - used);
    memcpy(text + used, more, size);
    text[used + size] = 0;
}

static uint64_t first_argument(const struct cpython *python, uint64_t frame) {
    uint64_t code = cpython_reference(python, frame + python->at.frame_code);
    uint32_t arguments =
        (uint32_t)cpython_word(python, code + python->at.object_size + python->at.code_arguments);
    return arguments ? cpython_reference(python, frame + python->at.frame_locals) : 0;
}

/* Code that a class is given through `exec` has the same name in every class. Its function knows better,
 * unless a decorator has hidden that function, as in a dataclass's __repr__. */
static void name_generated(const struct cpython *python, uint64_t frame, char name[CPYTHON_TEXT]) {
    char better[CPYTHON_TEXT];
    uint64_t function = cpython_reference(python, frame + python->at.frame_function);
    uint64_t text = function ? cpython_word(python, function + python->at.object_size + FUNCTION_NAME) : 0;
    if (cpython_text(python, text, better) &&
        (!strcmp(last_part(better), last_part(name)) || !strcmp(name, "<lambda>")))
        strcpy(name, better);
    if (!STARTS_WITH(name, "__create_fn__.<locals>.") ||
        !cpython_class_name(python, first_argument(python, frame), better))
        return;
    append(better, last_part(name) - 1);
    strcpy(name, better);
}

enum cpython_role cpython_rename(const struct cpython *python, uint64_t frame, char name[CPYTHON_TEXT],
                                 char module[CPYTHON_TEXT], const char *file) {
    /* The import system calls this only for a module that is not loaded yet. */
    if (STARTS_WITH(file, "<frozen importlib._bootstrap"))
        return strcmp(name, "_find_and_load_unlocked") ? CPYTHON_HIDDEN : CPYTHON_IMPORT;
    if (!strcmp(module, "timeloom") || STARTS_WITH(module, "timeloom.") ||
        !strcmp(file, "<frozen zipimport>"))
        return CPYTHON_HIDDEN;
    /* A spawned process runs the main script under this name, and its functions are the same ones. */
    if (!strcmp(module, "__mp_main__")) strcpy(module, "__main__");
    if (frame && *file == '<' && !STARTS_WITH(file, "<frozen ")) name_generated(python, frame, name);
    return CPYTHON_SHOWN;
}

bool cpython_describe(const struct cpython *python, const struct cpython_frame *frame,
                      struct cpython_function *function) {
    const struct cpython_layout *at = &python->at;
    uint64_t code = frame->code + at->object_size;
    if (!cpython_text(python, cpython_word(python, code + at->code_name), function->name) ||
        !cpython_text(python, cpython_word(python, code + at->code_file), function->file))
        return false;
    uint64_t globals = cpython_word(python, frame->address + at->frame_globals);
    cpython_text(python, cpython_item(python, globals, "__name__"), function->module);
    function->role = cpython_rename(python, frame->address, function->name, function->module, function->file);
    if (function->role == CPYTHON_IMPORT) {
        cpython_text(python, first_argument(python, frame->address), function->module);
        append(strcpy(function->name, "import "), function->module);
        strcpy(function->module, "importlib");
        *function->file = 0;
        function->lines = function->lines_size = function->line = 0;
        return true;
    }
    uint64_t lines = cpython_word(python, code + at->code_lines) + at->object_size;
    function->line = (uint32_t)cpython_word(python, code + at->code_line);
    function->lines = lines + BYTES_DATA;
    function->lines_size = cpython_word(python, lines + BYTES_SIZE);
    return true;
}

bool cpython_starts_thread(const struct cpython_function *function) {
    if (!strcmp(function->module, "threading")) return !strcmp(function->name, "Thread._bootstrap_inner");
    return !strcmp(function->module, "multiprocessing.process") &&
           !strcmp(function->name, "BaseProcess._bootstrap");
}

bool cpython_thread_name(const struct cpython *python, uint64_t frame, char name[CPYTHON_TEXT]) {
    return cpython_text(python, cpython_attribute(python, first_argument(python, frame), "_name"), name);
}

size_t cpython_record(const struct cpython *python, const struct cpython_function *function,
                      uint64_t words[CPYTHON_RECORD_WORDS], uint64_t *hash) {
    size_t lines = function->lines_size < CPYTHON_LINE_BYTES ? function->lines_size : CPYTHON_LINE_BYTES;
    size_t texts = strlen(function->name) + strlen(function->module) + strlen(function->file) + 3;
    struct cpython_record head = {0, function->line, (uint32_t)lines, (uint32_t)texts};
    size_t count = (sizeof head + lines + texts + 7) / 8;
    words[count - 1] = *hash = 0;
    char *table = (char *)memcpy(words, &head, sizeof head) + sizeof head;
    if (lines && !python->read(python->context, function->lines, table, lines)) return 0;
    strcpy(stpcpy(stpcpy(table + lines, function->name) + 1, function->module) + 1, function->file);
    for (size_t i = 0; i < count; i++) *hash = cpython_mix(*hash, words[i]);
    return count;
}

/* A string begins with its length and its hash, which any name that Python has looked up has. */
static uint64_t with_text(const struct cpython *python, uint64_t hash, uint64_t string) {
    uint64_t start[2] = {0};
    python->read(python->context, string + python->at.object_size, start, sizeof start);
    return cpython_mix(cpython_mix(hash, start[0]), start[1]);
}

uint64_t cpython_identity(const struct cpython *python, const struct cpython_frame *frame, bool import) {
    if (import) return with_text(python, frame->fingerprint, first_argument(python, frame->address));
    uint64_t code = frame->code + python->at.object_size;
    uint64_t hash = with_text(python, frame->fingerprint, cpython_word(python, code + python->at.code_name));
    return with_text(python, hash, cpython_word(python, code + python->at.code_file));
}
