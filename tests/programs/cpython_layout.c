/* Built against one CPython's headers, as a library for it. Prints each offset that timeloom has wrong. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#include "../../recorder/native/cpython/cpython.h"

#define SAME(ours, theirs) \
    (checked++, (ours) == (theirs) || printf("%s is %zu, not %zu\n", #ours, (size_t)(theirs), (size_t)(ours)))
#define FIELD(ours, type, field) SAME(python.at.ours, offsetof(type, field))
#define BODY(ours, type, field) SAME(python.at.ours, offsetof(type, field) - sizeof(PyObject))

int check(void) {
    struct cpython python;
    int checked = 0;
    if (!cpython_open(&python, cpython_read_own, NULL, Py_Version, (uintptr_t)&_PyRuntime)) return 0;
    FIELD(interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(threads, PyInterpreterState, threads.head);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, native_thread_id);
#if PY_MINOR_VERSION < 13
    FIELD(thread_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    FIELD(frame_function, _PyInterpreterFrame, f_func);
    FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#else
    FIELD(frame_function, _PyInterpreterFrame, f_funcobj);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_bytecode_index, _PyInterpreterFrame, tlbc_index);
    BODY(code_bytecodes, PyCodeObject, co_tlbc);
#endif
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
    FIELD(frame_owner, _PyInterpreterFrame, owner);
    FIELD(frame_locals, _PyInterpreterFrame, localsplus);
    FIELD(dict_values_start, PyDictValues, values);
    BODY(code_arguments, PyCodeObject, co_argcount);
    BODY(code_flags, PyCodeObject, co_flags);
    BODY(code_keywords, PyCodeObject, co_kwonlyargcount);
    BODY(code_variables, PyCodeObject, co_localsplusnames);
    BODY(code_variable_kinds, PyCodeObject, co_localspluskinds);
    BODY(code_line, PyCodeObject, co_firstlineno);
    BODY(code_file, PyCodeObject, co_filename);
    BODY(code_name, PyCodeObject, co_qualname);
    BODY(code_lines, PyCodeObject, co_linetable);
    BODY(code_traceable, PyCodeObject, _co_firsttraceable);
    BODY(code_bytecode, PyCodeObject, co_code_adaptive);
    BODY(type_name, PyHeapTypeObject, ht_qualname);
    BODY(type_keys, PyHeapTypeObject, ht_cached_keys);
    SAME(python.at.object_size, sizeof(PyObject));
    SAME(python.at.ascii_size, sizeof(PyASCIIObject) - sizeof(PyObject));
    SAME(python.at.compact_size, sizeof(PyCompactUnicodeObject) - sizeof(PyObject));
    PyASCIIObject text = {.state.kind = 1};
    uint32_t state;
    memcpy(&state, &text.state, sizeof state);
    SAME(1u << python.at.text_kind_bit, state);
    return checked;
}

/* Prints the names of the calling thread's frames, as the sampler and the heap's wrappers find them. */
int describe(void) {
    struct cpython python;
    struct cpython_frame frames[8];
    struct cpython_function function;
    cpython_open(&python, cpython_read_own, NULL, Py_Version, (uintptr_t)&_PyRuntime);
    uint64_t state = (uintptr_t)PyGILState_GetThisThreadState();
    if (cpython_frames(&python, state, frames, 8) < 2 || !cpython_describe(&python, &frames[1], &function) ||
        cpython_running(&python, state, frames[0].code) != frames[0].address)
        return 0;
    return printf("%s %s\n", function.module, function.name);
}
