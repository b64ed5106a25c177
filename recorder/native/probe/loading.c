/* Libraries that come and go. One that is opened with RTLD_DEEPBIND looks in libc before it looks in ours. */
#include <string.h>
#include <sys/mman.h>

#include "linking.h"
#include "named.h"

/* Every CPython has it. */
extern int Py_IsInitialized(void) __attribute__((weak, visibility("default")));

_Atomic bool loading_bound_deeply;

struct page_search {
    uintptr_t address;
    int protection;
};

static int find_protection(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct page_search *search = argument;
    const uintptr_t page = (uintptr_t)getpagesize();
    bool sealed = false;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_GNU_RELRO)
            sealed = search->address >= (start & -page) && search->address < (end & -page);
        if (part->p_type == PT_LOAD && search->address >= start && search->address < end)
            search->protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) |
                                 (part->p_flags & PF_X ? PROT_EXEC : 0);
    }
    if (sealed) search->protection &= ~PROT_WRITE;
    return search->protection;
}

bool loading_overwrite(uintptr_t *word, uintptr_t value) {
    struct page_search search = {(uintptr_t)word, 0};
    void *page = (void *)(search.address & -(uintptr_t)getpagesize());
    if (!dl_iterate_phdr(find_protection, &search) || mprotect(page, 1, search.protection | PROT_WRITE))
        return false;
    *word = value;
    mprotect(page, 1, search.protection);
    return true;
}

static bool redefine(struct linked libc, elf_symbol *symbol, const void *function) {
    return loading_overwrite((uintptr_t *)&symbol->st_value, (uintptr_t)function - libc.base);
}

static bool is_ours(const struct link_map *map) { return strstr(map->l_name, "/libtimeloom-"); }

/* Makes libc's symbols name our functions, where those only pass a call on to libc's. The probe's own
 * wrappers look there at each call, so they stay as they are. False if some calls will be missed. */
static bool redefine_in_libc(void) {
    const struct link_map *libc = linked_libc();
    bool whole = libc;
    for (const struct link_map *map = _r_debug.r_map; libc && map && map != libc; map = map->l_next) {
        const char *name;
        for (size_t position = 0; is_ours(map) && (name = linked_export(linked_of(map), &position));) {
            elf_symbol *symbol = linked_symbol(linked_of(libc), name);
            bool hook = starts_with(name, "__cyg_profile_func_");
            if (!symbol || (map == linked_probe() && !hook)) continue;
            whole &= (hook || linked_after(map, name) == libc) &&
                     ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
                     redefine(linked_of(libc), symbol, linked_function(linked_of(map), name));
        }
    }
    return whole;
}

static bool redefined;
static void redefine_once(void) { redefined = redefine_in_libc(); }

/* These return the function to go on to. */

__attribute__((used)) void *before_dlopen(const char *file, int flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool loads = file && !(flags & RTLD_NOLOAD) && recording_number();
    int error = loads ? errno : 0;
    if (loads && flags & RTLD_DEEPBIND) {
        loading_bound_deeply = true;
        pthread_once(&once, redefine_once);
        if (!redefined) named_note_unseen(UNSEEN_APART, file);
    }
    if (loads && !Py_IsInitialized && starts_with(basename(file), "libpython3"))
        named_note_unseen(UNSEEN_LATE_PYTHON, file);
    if (loads) errno = error;
    return linked_next("dlopen");
}

__attribute__((used)) void *before_dlmopen(Lmid_t space, const char *file, int flags) {
    if (space == LM_ID_BASE)
        before_dlopen(file, flags);
    else if (file && !(flags & RTLD_NOLOAD))
        named_note_unseen(UNSEEN_APART, file);
    return linked_next("dlmopen");
}

/* The loader searches by its caller's address, so these must end in a jump, whatever the compiler's options.
 */
#if defined(__x86_64__)
#define LOOK_AND_JUMP(look)                                                                       \
    "endbr64; push %rdi; .cfi_adjust_cfa_offset 8; push %rsi; .cfi_adjust_cfa_offset 8\n"         \
    "push %rdx; .cfi_adjust_cfa_offset 8; call " look "; pop %rdx; .cfi_adjust_cfa_offset -8\n"   \
    "pop %rsi; .cfi_adjust_cfa_offset -8; pop %rdi; .cfi_adjust_cfa_offset -8; jmp *%rax\n"
#elif defined(__aarch64__)
#define LOOK_AND_JUMP(look)                                                                          \
    "hint 34; stp x0, x1, [sp, -32]!; .cfi_adjust_cfa_offset 32; stp x2, x30, [sp, 16]\n"            \
    ".cfi_offset x30, -8; bl " look "; mov x16, x0; ldp x2, x30, [sp, 16]; .cfi_restore x30\n"       \
    "ldp x0, x1, [sp], 32; .cfi_adjust_cfa_offset -32; br x16\n"
#endif

#ifdef LOOK_AND_JUMP
#define WRAP(name)                                                                                     \
    __asm__(".pushsection .text; .p2align 4; .globl " #name "; .type " #name ", %function\n" #name ":\n" \
            ".cfi_startproc\n" LOOK_AND_JUMP("before_" #name) ".cfi_endproc\n"                         \
            ".size " #name ", . - " #name "; .popsection");
WRAP(dlopen)
WRAP(dlmopen)
#endif

/* Such a library also finds its own MPI or OpenMP before our wrappers, which nothing can change in time. */
static int find_bypass(struct dl_phdr_info *info, size_t size, void *name) {
    (void)size;
    const struct link_map *probe = linked_probe(), *map = _r_debug.r_map;
    while (map && map->l_name != info->dlpi_name) map = map->l_next;
    struct import import;
    for (size_t position = 0; map && linked_import(linked_of(map), &position, &import);) {
        if (!starts_with(import.name, "GOMP_parallel") && !starts_with(import.name, "MPI_")) continue;
        void *ours = linked_function(linked_of(probe), import.name);
        const struct link_map *other = linked_after(probe, import.name);
        if (ours && *import.slot == linked_function(linked_of(other), import.name)) {
            *(char *)mempcpy(name, map->l_name, strnlen(map->l_name, PATH_BYTES - 1)) = '\0';
            return 1;
        }
    }
    return 0;
}

void loading_note_bypasses(void) {
    char *name = allocate(PATH_BYTES);
    if (name && dl_iterate_phdr(find_bypass, name)) named_note_unseen(UNSEEN_APART, name);
    release(name, PATH_BYTES);
}

EXPORT int dlclose(void *library) {
    if (loading_bound_deeply) loading_note_bypasses();
    int result = ((__typeof__(&dlclose))linked_next("dlclose"))(library);
    unloads++;
    process_close_fast_paths();
    return result;
}
