/* Names Python's code objects, and decides which of them show. */
#include <string.h>

#include "../probe/linking.h"
#include "python.h"

intptr_t python_extra_index = -1;
size_t python_extras_offset;
bool python_has_excluded;

/* A bit for each definition, set for Python's calls. The other named calls are manual regions. */
static uint8_t python_definitions[MAX_DEFINITIONS / 8];

uint32_t python_define(const char *name, const char *module, const char *file, uint32_t line) {
    uint32_t code = named_define(DEFINE_PYTHON, name, module, file, line), id = code >> KIND_BITS;
    python_definitions[id / 8] |= (uint8_t)(1 << id % 8);
    return code;
}

bool python_defined(uint32_t code) {
    uint32_t id = code >> KIND_BITS;
    return python_definitions[id / 8] >> id % 8 & 1;
}

void python_forget_definitions(void) { memset(python_definitions, 0, sizeof python_definitions); }

static uint16_t flags_of(const char *name, const char *module, const char *file) {
    /* The import system calls this only for a module that is not loaded yet. */
    if (starts_with(file, "<frozen importlib._bootstrap"))
        return strcmp(name, "_find_and_load_unlocked") ? CODE_HIDDEN : CODE_IMPORTS;
    bool ours = !strcmp(module, "timeloom") || starts_with(module, "timeloom.");
    return ours || !strcmp(file, "<frozen zipimport>") ? CODE_HIDDEN : 0;
}

/* Reading co_extra in place saves two calls for each one logged. Its offset differs between versions, so it
 * is learnt by watching which of an object's fields gets set. */
static void keep(object *code, code_facts facts) {
    struct extras *before[64], **fields = (struct extras **)code;
    size_t size = python_extras_offset ? 0 : (size_t)python_attribute_number(code->type, "__basicsize__");
    if (size > sizeof before) size = sizeof before;
    memcpy(before, fields, size);
    if (py.set_extra(code, python_extra_index, facts.extra)) py.PyErr_Clear();
    for (size_t index = 0; index < size / sizeof *fields; index++)
        if (!before[index] && fields[index] && fields[index]->size > python_extra_index &&
            fields[index]->items[python_extra_index] == facts.extra)
            python_extras_offset = index * sizeof *fields;
}

code_facts python_facts_slowly(object *code, object *frame) {
    code_facts facts = {.extra = NULL};
    if (!recording_number()) return facts;
    py.get_extra(code, python_extra_index, &facts.extra);
    if (facts.extra && facts.recording == (uint16_t)recordings) return facts;
    facts = (code_facts){.recording = (uint16_t)recordings};
    char name[TEXT_BYTES], module[TEXT_BYTES], file[TEXT_BYTES];
    object *globals = frame ? py.PyFrame_GetGlobals(frame) : py.PyEval_GetGlobals();
    python_text(globals ? py.PyDict_GetItemString(globals, "__name__") : NULL, module);
    if (frame) py.Py_DecRef(globals);
    /* A spawned process runs the main script under this name, and its functions are the same ones. */
    if (!strcmp(module, "__mp_main__")) strcpy(module, "__main__");
    python_attribute_text(code, "co_qualname", name);
    python_attribute_text(code, "co_filename", file);
    facts.flags = flags_of(name, module, file);
    uint32_t line = (uint32_t)python_attribute_number(code, "co_firstlineno");
    if (!facts.flags) facts.code = python_define(name, module, file, line);
    if (named_is_excluded(facts.code)) {
        facts.flags = CODE_EXCLUDED;
        python_has_excluded = true;
    }
    keep(code, facts);
    return facts;
}

static uint32_t import_code(object *frame) {
    static const char prefix[] = "import ";
    char name[sizeof prefix + TEXT_BYTES];
    if (!frame) frame = py.PyEval_GetFrame();
    object *locals = frame ? py.PyFrame_GetLocals(frame) : NULL;
    object *module = locals ? py.PyMapping_GetItemString(locals, "name") : NULL;
    python_text(module, stpcpy(name, prefix));
    py.Py_DecRef(module);
    py.Py_DecRef(locals);
    return python_define(name, "importlib", "", 0);
}

void python_enter_slowly(object *frame, code_facts facts, enum entering how) {
    uint32_t code = facts.flags & CODE_IMPORTS ? import_code(frame) : facts.code;
    named_enter(code | (how == WAS_RUNNING ? INHERIT : ENTER));
    if (facts.flags & CODE_SUSPENDS && how != WAS_RUNNING) python_regions_resume(how);
}

void python_leave_slowly(object *code, code_facts facts, enum leaving how) {
    bool suspended = python_close(facts.flags & CODE_IMPORTS ? import_code(NULL) : facts.code, how);
    if (!suspended) return;
    facts.flags |= CODE_SUSPENDS;
    keep(code, facts);
}
