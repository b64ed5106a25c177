/* Names Python's code objects, and decides which of them show. */
#include <string.h>

#include "../probe/linking.h"
#include "python.h"

intptr_t python_extra_index = -1;
size_t python_extras_offset;
bool python_has_excluded;
struct cpython python_layout;

enum { CO_GENERATOR = 0x20, CO_COROUTINE = 0x80, CO_ASYNC_GENERATOR = 0x200 };

/* For each definition. The named calls that have neither are manual regions and libraries'. */
enum { IS_PYTHONS = 1, IS_COROUTINE = 2 };
static uint8_t traits[MAX_DEFINITIONS];

uint32_t python_define(const char *name, const char *module, const char *file, uint32_t line) {
    uint32_t code = named_define(DEFINE_PYTHON, name, module, file, line);
    if (!traits[code >> KIND_BITS]) traits[code >> KIND_BITS] = IS_PYTHONS;
    return code;
}

bool python_defined(uint32_t code) { return traits[code >> KIND_BITS]; }
bool python_awaits(uint32_t code) { return traits[code >> KIND_BITS] == IS_COROUTINE; }
void python_forget_definitions(void) { memset(traits, 0, sizeof traits); }

static uint16_t naming_flags(object *code, const char *name, const char *module) {
    const char *kind = !strcmp(module, "threading")                 ? "Thread."
                       : !strcmp(module, "multiprocessing.process") ? "BaseProcess."
                                                                    : NULL;
    if (!kind || !starts_with(name, kind)) return 0;
    name += strlen(kind);
    if (!strcmp(name, "name")) return python_attribute_number(code, "co_argcount") == 2 ? CODE_RENAMES : 0;
    return strcmp(name, *kind == 'T' ? "_bootstrap_inner" : "_bootstrap") ? 0 : CODE_STARTS_TASK;
}

uint64_t python_running(object *code) {
    if (!python_layout.minor) return 0;
    return cpython_running(&python_layout, (uintptr_t)py.PyThreadState_Get(), (uintptr_t)code);
}

static uint16_t flags_of(object *code, enum cpython_role role, const char *name, const char *module) {
    if (role != CPYTHON_SHOWN) return role == CPYTHON_IMPORT ? CODE_IMPORTS : CODE_HIDDEN;
    long flags = python_attribute_number(code, "co_flags");
    if (flags & CO_ASYNC_GENERATOR) return CODE_YIELDS | CODE_AWAITS | CODE_HANDS_ON;
    if (flags & CO_COROUTINE) return CODE_AWAITS | (strstr(name, ".__aenter__") ? CODE_HANDS_ON : 0);
    return flags & CO_GENERATOR ? CODE_YIELDS : naming_flags(code, name, module);
}

/* Reading co_extra in place saves two calls for each one logged. Its offset differs between versions, so it
 * is learnt by watching which of an object's fields gets set. */
static void keep(object *code, code_facts facts) {
    struct extras *before[64], **fields = (struct extras **)code;
    static uint8_t mutex;
    size_t size = 0;
    if (!python_extras_offset) size = (size_t)python_attribute_number(python_type(code), "__basicsize__");
    if (size > sizeof before) size = sizeof before;
    python_lock(&mutex);
    memcpy(before, fields, size);
    if (py.set_extra(code, python_extra_index, facts.extra)) py.PyErr_Clear();
    for (size_t index = 0; index < size / sizeof *fields; index++)
        if (!before[index] && fields[index] && fields[index]->size > python_extra_index &&
            fields[index]->items[python_extra_index] == facts.extra)
            python_extras_offset = index * sizeof *fields;
    python_unlock(&mutex);
}

/* Cython and numba report calls that have no frame, or one that is made up. */
static void find_module(object *code, object *frame, const char *file, char module[TEXT_BYTES]) {
    if (!frame) frame = py.PyEval_GetFrame();
    object *running = frame ? py.PyFrame_GetCode(frame) : NULL;
    object *globals = running == code ? py.PyFrame_GetGlobals(frame) : NULL;
    python_text(globals ? py.PyDict_GetItemString(globals, "__name__") : NULL, module);
    if (!*module && *file != '<') python_module_of(file, module);
    py.Py_DecRef(globals);
    py.Py_DecRef(running);
}

code_facts python_facts_slowly(object *code, object *frame) {
    code_facts facts = {.extra = NULL};
    if (!recording_number()) return facts;
    py.get_extra(code, python_extra_index, &facts.extra);
    if (facts.extra && facts.recording == (uint16_t)recordings) return facts;
    facts = (code_facts){.recording = (uint16_t)recordings};
    char name[TEXT_BYTES], module[TEXT_BYTES], file[TEXT_BYTES];
    python_attribute_text(code, "co_filename", file);
    find_module(code, frame, file, module);
    python_attribute_text(code, "co_qualname", name);
    uint64_t running = *file == '<' ? python_running(code) : 0;
    facts.flags = flags_of(code, cpython_rename(&python_layout, running, name, module, file), name, module);
    facts.flags |= python_asyncio_role(name, module);
    uint32_t line = (uint32_t)python_attribute_number(code, "co_firstlineno");
    if (!(facts.flags & (CODE_HIDDEN | CODE_IMPORTS))) facts.code = python_define(name, module, file, line);
    if (facts.flags & CODE_AWAITS) traits[facts.code >> KIND_BITS] = IS_COROUTINE;
    /* An excluded coroutine is still followed, as it may hold a region across an await. */
    bool followed = facts.flags & (CODE_AWAITS | CODE_STARTS_TASK | CODE_RENAMES | CODE_ROLE);
    if (!followed && named_is_excluded(facts.code)) {
        facts.flags = CODE_EXCLUDED;
        python_has_excluded = true;
    }
    if (named_is_captured(facts.code)) facts.flags |= CODE_CAPTURED;
    keep(code, facts);
    return facts;
}

static uint32_t import_code(object *frame, char module[TEXT_BYTES]) {
    char name[sizeof "import " + TEXT_BYTES];
    if (!frame) frame = py.PyEval_GetFrame();
    object *locals = frame ? py.PyFrame_GetLocals(frame) : NULL;
    object *wanted = locals ? py.PyMapping_GetItemString(locals, "name") : NULL;
    python_text(wanted, module);
    py.Py_DecRef(wanted);
    py.Py_DecRef(locals);
    strcpy(stpcpy(name, "import "), module);
    return python_define(name, "importlib", "", 0);
}

static __attribute__((noinline)) void begin_import(object *frame, uint32_t kind) {
    char module[TEXT_BYTES];
    named_enter(import_code(frame, module) | kind);
}

static __attribute__((noinline)) void end_import(object *frame) {
    char module[TEXT_BYTES];
    python_end(import_code(frame, module));
    if (!strcmp(module, "greenlet")) python_greenlets_watch(true);
    if (!strcmp(module, "torch._C")) python_torch_watch();
}

/* The frame's object lives as long as its generator does. Cython's coroutines borrow their caller's. */
static uintptr_t frame_key(object *code, object *frame) {
    return (uintptr_t)(frame ? frame : py.PyEval_GetFrame()) ^ (uintptr_t)code << 16;
}

void python_enter_slowly(object *code, object *frame, code_facts facts, enum entering how) {
    uint32_t kind = how == WAS_RUNNING ? INHERIT : ENTER;
    if (facts.flags & CODE_IMPORTS) return begin_import(frame, kind);
    if (how == RESUMES && facts.flags & (CODE_YIELDS | CODE_AWAITS))
        return python_resume(facts.flags & (CODE_AWAITS | CODE_HOLDS) ? frame_key(code, frame) : 0,
                             facts.code, facts.flags & CODE_YIELDS ? PAUSE_YIELDS : PAUSE_AWAITS);
    self.awaited = 0;
    named_enter(facts.code | kind);
    if (facts.flags & CODE_CAPTURED && how == STARTS) python_capture_parameters(code, facts.code);
    if (facts.flags & CODE_ROLE && how == STARTS) python_asyncio_observe(code, facts, true, NULL);
    if (facts.flags & (CODE_STARTS_TASK | CODE_RENAMES))
        python_threads_name(frame ? frame : py.PyEval_GetFrame(), facts.flags & CODE_RENAMES);
}

/* The generator of a context manager yields to the body of its `with`, which belongs in the region. */
static __attribute__((noinline)) bool yields_to_with(object *frame) {
    char name[TEXT_BYTES];
    object *caller = frame ? py.PyFrame_GetBack(frame) : NULL;
    object *code = caller ? py.PyFrame_GetCode(caller) : NULL;
    python_attribute_text(code, "co_qualname", name);
    py.Py_DecRef(code);
    py.Py_DecRef(caller);
    return !strcmp(name, "_GeneratorContextManager.__enter__") ||
           !strcmp(name, "_AsyncGeneratorContextManager.__aenter__");
}

/* An asynchronous generator wraps the values of its `yield`, and passes on those of an `await`. */
static bool is_wrapped(const object *value) {
    return value && !strcmp(BODY(type, python_type(value))->name, "async_generator_wrapped_value");
}

void python_leave_slowly(object *code, object *frame, code_facts facts, object *value, enum leaving how) {
    if (facts.flags & CODE_IMPORTS) return end_import(frame);
    /* 3.11 does not tell of a resumption after an awaitable that is written in C has caught an exception. */
    if (frame && facts.flags & CODE_AWAITS && !named_is_open(facts.code))
        python_enter_slowly(code, frame, facts, RESUMES);
    if (facts.flags & CODE_ROLE && how != YIELDS)
        python_asyncio_observe(code, facts, false, how == RETURNS ? value : NULL);
    if (facts.flags & CODE_CAPTURED && how != YIELDS)
        python_capture_result(code, facts.code, value, how == RAISES);
    if (how != YIELDS || !(facts.flags & (CODE_YIELDS | CODE_AWAITS))) return python_end(facts.code);
    if (facts.flags & CODE_AWAITS && !(facts.flags & CODE_YIELDS && is_wrapped(value))) {
        enum pause pause = facts.flags & CODE_HANDS_ON ? PAUSE_AWAITS_APART : PAUSE_AWAITS;
        python_suspend(frame_key(code, frame), facts.code, pause, value, false);
        return;
    }
    bool alone = self.top && self.top->code == facts.code;
    bool hands_on = !alone && yields_to_with(frame ? frame : py.PyEval_GetFrame());
    uintptr_t key = alone ? 0 : frame_key(code, frame);
    if (!python_suspend(key, facts.code, PAUSE_YIELDS, value, hands_on) || facts.flags & CODE_HOLDS) return;
    facts.flags |= CODE_HOLDS;
    keep(code, facts);
}
