/* Reads CPython's frames and names straight from its memory, in this process or in another. It calls nothing
 * of Python's, allocates nothing, and trusts nothing that it reads. docs/python-samples.md has the method.
 *
 * To name the running function from inside the interpreter:
 *
 *     struct cpython python;
 *     bool known = cpython_open(&python, cpython_read_own, NULL, Py_Version, (uintptr_t)&_PyRuntime);
 *     uint64_t frame = known ? cpython_running(&python, (uintptr_t)thread_state, (uintptr_t)code) : 0;
 *     enum cpython_role role = cpython_rename(&python, frame, name, module, file);
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CPYTHON_TEXT = 1024 };

/* Offsets of fields, and sizes. 0 where a version lacks the field, unless it is the first. */
struct cpython_layout {
    uint32_t interpreters, interpreter_next, threads, thread_next, thread_id;
    uint32_t thread_frame; /* Before 3.13, of the _PyCFrame that has the frame. */
    uint32_t cframe_frame, cframe_previous;
    uint32_t frame_code, frame_previous, frame_function, frame_globals, frame_instruction, frame_owner;
    uint32_t frame_is_entry, frame_bytecode_index, frame_locals;
    uint32_t object_size; /* What the fields below come after. */
    uint32_t code_arguments, code_line, code_file, code_name, code_lines;
    uint32_t code_flags, code_keywords, code_variables, code_variable_kinds;
    uint32_t code_traceable, code_bytecodes, code_bytecode;
    uint32_t text_kind_bit, ascii_size, compact_size;
    uint32_t type_name, type_keys, dict_values_start;
};

typedef bool cpython_reader(void *context, uint64_t address, void *bytes, size_t size);

struct cpython {
    cpython_reader *read;
    void *context;
    uint64_t runtime;
    uint32_t minor;
    struct cpython_layout at;
};

/* A call that is under way. */
struct cpython_frame {
    uint64_t address, code;
    uint64_t anchor;      /* An address in the native frame of the evaluator that runs it. */
    uint64_t fingerprint; /* Mostly differs once another code object has taken the same address. */
    uint32_t instruction; /* In units of two bytes. */
};

enum cpython_role {
    CPYTHON_SHOWN,
    CPYTHON_HIDDEN, /* timeloom's own, or the import system's. */
    CPYTHON_IMPORT, /* It shows as `import NAME`, which differs from call to call. */
};

/* As a region is named. */
struct cpython_function {
    char name[CPYTHON_TEXT], module[CPYTHON_TEXT], file[CPYTHON_TEXT];
    uint32_t line;
    enum cpython_role role;
    uint64_t lines, lines_size; /* Where the bytes of co_linetable are. */
};

/* Describes a code object in a spool. Then come its line table; its name, module and file, each with a zero;
 * and zeros up to a whole word. */
struct cpython_record {
    uint32_t id, line, lines_size, texts_size;
};
enum {
    CPYTHON_LINE_BYTES = 48 << 10,
    CPYTHON_RECORD_WORDS = (CPYTHON_LINE_BYTES + 3 * CPYTHON_TEXT) / 8 + 2
};

#pragma GCC visibility push(hidden)

/* layout.c */
cpython_reader cpython_read_own;
bool cpython_knows(uint64_t version);
/* False for a version whose layout is unknown. `version` is Py_Version, and `runtime` is &_PyRuntime. */
bool cpython_open(struct cpython *python, cpython_reader *read, void *context, uint64_t version,
                  uint64_t runtime);

/* objects.c */
/* 0 if it cannot be read. */
uint64_t cpython_word(const struct cpython *python, uint64_t address);
/* The object that a slot of a frame refers to. */
uint64_t cpython_reference(const struct cpython *python, uint64_t address);
/* As UTF-8, in which a file's name keeps its bytes. For anything but a str, false and "". */
bool cpython_text(const struct cpython *python, uint64_t string, char text[CPYTHON_TEXT]);
/* The characters of a str of this process, if it has them in itself and all are ASCII; or else NULL. */
const char *cpython_own_ascii(const struct cpython *python, const void *string, size_t *length);
/* A dict's value for an ASCII key, or 0. */
uint64_t cpython_item(const struct cpython *python, uint64_t dict, const char *key);
/* What an instance of a Python class has in its own __dict__ under that key, or 0. */
uint64_t cpython_attribute(const struct cpython *python, uint64_t object, const char *key);
bool cpython_class_name(const struct cpython *python, uint64_t object, char text[CPYTHON_TEXT]);

/* frames.c */
enum { CPYTHON_TORN = -1 };
/* Fills in a thread's frames, innermost first, and returns how many. If that is `capacity`, there may be
 * more. CPYTHON_TORN if they make no sense, as happens for a few instructions of each call. */
int cpython_frames(const struct cpython *python, uint64_t thread_state, struct cpython_frame *frames,
                   int capacity);
/* The address of the thread's innermost frame if that runs `code`, or else 0. */
uint64_t cpython_running(const struct cpython *python, uint64_t thread_state, uint64_t code);

/* names.c */
/* Takes co_qualname, the globals' __name__ and co_filename, and makes the first two those of the region.
 * Generated methods are told apart only with a `frame`. If that is 0, `python` is not used. */
enum cpython_role cpython_rename(const struct cpython *python, uint64_t frame, char name[CPYTHON_TEXT],
                                 char module[CPYTHON_TEXT], const char *file);
/* False if it cannot be read. */
bool cpython_describe(const struct cpython *python, const struct cpython_frame *frame,
                      struct cpython_function *function);
/* Whether its `self` is the Thread, or multiprocessing's Process, that the thread runs. */
bool cpython_starts_thread(const struct cpython_function *function);
/* Takes a frame of such a function. */
bool cpython_thread_name(const struct cpython *python, uint64_t frame, char name[CPYTHON_TEXT]);
/* Fills in a record with no id, and its hash. Returns how many words it has, or 0 if it cannot be read. */
size_t cpython_record(const struct cpython *python, const struct cpython_function *function,
                      uint64_t words[CPYTHON_RECORD_WORDS], uint64_t *hash);
/* As a frame's fingerprint, but it also looks into the code's name and file, or an import's argument. */
uint64_t cpython_identity(const struct cpython *python, const struct cpython_frame *frame, bool import);

#pragma GCC visibility pop

static inline uint64_t cpython_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}
