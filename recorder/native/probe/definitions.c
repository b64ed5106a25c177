/* Gives each module and function one id for the whole run, whatever its address in each process. */
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "probe.h"

enum { MAX_MODULES = 1024, MAX_BUILD_ID = 64, LONGEST_TEXT = 1000 };
enum { KEY_BYTES = sizeof(struct definition) - offsetof(struct definition, size) };

/* Together they stay within LOG_BYTES and MAX_DEFINITIONS. */
static const struct {
    uint32_t count, bytes;
} quotas[QUOTAS] = {
    [QUOTA_NATIVE] = {360 << 10, 9 << 20},   [QUOTA_PYTHON] = {128 << 10, 10 << 20},
    [QUOTA_MADE] = {512 << 10, 24 << 20},    [QUOTA_PATTERNS] = {16 << 10, 1000 << 10},
    [QUOTA_LAST_RESORT] = {16, 8 << 10},
};

struct module {
    uintptr_t start, end, bias;
    uint32_t id;
};

/* The modules that this process has defined since it last unloaded one. The arena's lock guards them. */
static struct module modules[MAX_MODULES];
static _Atomic size_t module_count;
static uint64_t modules_as_of;

static void lock(void) {
    /* A holder that died has published its definition whole or not at all. */
    if (pthread_mutex_lock(&arena->defining) == EOWNERDEAD) pthread_mutex_consistent(&arena->defining);
}

static void unlock(void) { pthread_mutex_unlock(&arena->defining); }

static size_t text_length(const struct description *description, size_t index) {
    return strnlen(description->texts[index],
                   description->head.kind == DEFINE_MODULE ? PATH_MAX : LONGEST_TEXT);
}

#define EACH_TEXT(index) for (size_t index = 0; index < MOST_TEXTS && description->texts[index]; index++)

/* FNV-1a */
static uint32_t hash_more(uint32_t hash, const void *bytes, size_t size) {
    for (size_t index = 0; index < size; index++) hash = (hash ^ ((const uint8_t *)bytes)[index]) * 16777619u;
    return hash;
}

static bool describes(const struct description *description, const struct definition *definition) {
    if (memcmp(&description->head.size, &definition->size, KEY_BYTES)) return false;
    const char *text = (const char *)(definition + 1);
    EACH_TEXT(index) {
        size_t length = text_length(description, index);
        if (memcmp(text, description->texts[index], length) || text[length]) return false;
        text += length + 1;
    }
    return true;
}

/* Gives its id, or UNDEFINED and the empty entry that it would take. It also works out the size. */
static uint32_t find_definition(struct description *description, _Atomic uint32_t **entry) {
    size_t size = sizeof description->head;
    uint32_t hash = 2166136261u;
    EACH_TEXT(index) {
        size_t length = text_length(description, index);
        hash = hash_more(hash, description->texts[index], length);
        size += length + 1;
    }
    description->head.size = (uint32_t)(size + 7) & -8u;
    for (hash = hash_more(hash, &description->head.size, KEY_BYTES);; hash++) {
        uint32_t offset = *(*entry = &arena->log_index[hash % LOG_INDEX_SIZE]);
        if (!offset) return UNDEFINED;
        const struct definition *definition = (const struct definition *)(arena->log + offset - 1);
        if (describes(description, definition)) return definition->id;
    }
}

/* The id, if there is one yet. This needs no lock, as a definition is whole before it is indexed. */
uint32_t defined(struct description *description) {
    _Atomic uint32_t *entry;
    return whole_arena == arena ? find_definition(description, &entry) : UNDEFINED;
}

/* A quota that has refused one definition refuses all, so a name has the same fate at its enter and its
 * leave. */
static bool charge(enum quota quota, uint32_t size) {
    __typeof__(*arena->quotas) *used = &arena->quotas[quota];
    if (used->count >= quotas[quota].count || used->bytes + size > quotas[quota].bytes >> arena->log_shift)
        used->full = true;
    if (used->full) return false;
    used->count++;
    used->bytes += size;
    return true;
}

uint32_t define(struct description *description, enum quota quota) {
    lock();
    _Atomic uint32_t *entry;
    uint32_t id = find_definition(description, &entry), offset = arena->log_size,
             size = description->head.size;
    if (id == UNDEFINED && charge(quota, size)) {
        struct definition *copy = memset(arena->log + offset, 0, size);
        *copy = description->head;
        char *text = (char *)(copy + 1);
        EACH_TEXT(index)
        text = (char *)mempcpy(text, description->texts[index], text_length(description, index)) + 1;
        id = copy->id = ++arena->definitions;
        arena->functions[id].manual = copy->kind == DEFINE_MANUAL;
        arena->log_size = offset + size;
        *entry = offset + 1;
    }
    unlock();
    return id;
}

/* Too large for a signal stack. */
struct search {
    uintptr_t address;
    struct module module;
    const char *loader_name;
    char build_id[2 * MAX_BUILD_ID + 1];
    char maps[2 * PATH_MAX];
};

static void read_build_id(const char *notes, size_t size, size_t alignment, char *hexadecimal) {
    for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const void *)(notes + offset);
        size_t body = (offset + sizeof *note + note->n_namesz + alignment - 1) & -alignment;
        offset = (body + note->n_descsz + alignment - 1) & -alignment;
        if (offset > size || note->n_type != NT_GNU_BUILD_ID || note->n_namesz != sizeof "GNU" ||
            memcmp(note + 1, "GNU", sizeof "GNU") || note->n_descsz > MAX_BUILD_ID)
            continue;
        for (size_t index = 0; index < note->n_descsz; index++) {
            unsigned char byte = (unsigned char)notes[body + index];
            hexadecimal[2 * index] = "0123456789abcdef"[byte >> 4];
            hexadecimal[2 * index + 1] = "0123456789abcdef"[byte & 15];
        }
    }
}

static int examine_module(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    const ElfW(Phdr) *end = info->dlpi_phdr + info->dlpi_phnum;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < end; segment++) {
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type != PT_LOAD || search->address - start >= segment->p_memsz) continue;
        search->module = (struct module){start, start + segment->p_memsz, info->dlpi_addr, UNDEFINED};
        search->loader_name = *info->dlpi_name ? info->dlpi_name : (const char *)getauxval(AT_EXECFN);
        for (const ElfW(Phdr) *notes = info->dlpi_phdr; notes < end; notes++)
            if (notes->p_type == PT_NOTE)
                read_build_id((const char *)(info->dlpi_addr + notes->p_vaddr), notes->p_memsz,
                              notes->p_align == 8 ? 8 : 4, search->build_id);
        return 1;
    }
    return 0;
}

/* The path in a line of /proc/self/maps, if that line covers the address. */
static char *path_in_line(char *line, uintptr_t address) {
    uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
    char *path = start <= address && address < end ? strchr(line, '/') : NULL;
    static const char deleted[] = " (deleted)";
    if (path && strlen(path) >= sizeof deleted) {
        char *suffix = path + strlen(path) - (sizeof deleted - 1);
        if (!strcmp(suffix, deleted)) *suffix = '\0';
    }
    return path;
}

/* The kernel's name for the module is absolute and free of links, and it is the one that samples carry.
 * /proc/self has no mappings once the first thread has ended. */
static const char *mapped_path(struct search *search) {
    int file = (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    char *path = NULL, *buffer = search->maps;
    size_t held = 0;
    for (long got; !path && (got = syscall(SYS_read, file, buffer + held, sizeof search->maps - held)) > 0;) {
        char *line = buffer, *end = buffer + held + got, *newline;
        for (; !path && (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
            *newline = '\0';
            path = path_in_line(line, search->address);
        }
        if (!path) memmove(buffer, line, held = (size_t)(end - line));
    }
    syscall(SYS_close, file);
    return path;
}

/* With no build id, the file's ctime tells one build from the next: see formats/symbols/copies.py. */
static void write_change_time(const char *path, char *text) {
    struct stat status;
    if (syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0)) return;
    uint64_t time = (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
    text[0] = '@';
    for (int digit = 19; digit; digit--, time /= 10) text[digit] = (char)('0' + time % 10);
}

/* The loader's lock is never taken under the arena's, since a constructor takes them in the other order. */
static struct module define_module(uintptr_t address) {
    struct module module = {0};
    struct search *search = allocate(sizeof *search);
    if (!search) return module;
    search->address = address;
    if (dl_iterate_phdr(examine_module, search)) {
        const char *path = mapped_path(search);
        if (!path) path = search->loader_name ? search->loader_name : "";
        if (!*search->build_id) write_change_time(path, search->build_id);
        module = search->module;
        module.id =
            define(&(struct description){{.kind = DEFINE_MODULE}, {path, search->build_id}}, QUOTA_NATIVE);
    }
    release(search, sizeof *search);
    return module;
}

static struct module find_module(uintptr_t address) {
    struct module module = {0};
    lock();
    uint64_t as_of = unloads;
    if (modules_as_of != as_of) module_count = 0;
    modules_as_of = as_of;
    for (size_t index = 0; index < module_count && !module.end; index++)
        if (modules[index].start <= address && address < modules[index].end) module = modules[index];
    unlock();
    if (module.end) return module;

    module = define_module(address);
    lock();
    if (module.end && modules_as_of == as_of && module_count < MAX_MODULES) {
        modules[module_count] = module;
        module_count++;
    }
    unlock();
    return module;
}

void define_place(struct definition *definition, uintptr_t address) {
    struct module module = find_module(address);
    definition->module = module.id;
    definition->address = address - module.bias;
}

uint32_t define_function(uintptr_t function) {
    struct description description = {.head.kind = DEFINE_FUNCTION};
    define_place(&description.head, function);
    uint32_t id = define(&description, QUOTA_NATIVE);
    if (id == UNDEFINED) count(COUNT_UNDEFINED, 1);
    return id;
}
