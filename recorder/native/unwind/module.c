#include "module.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "cfi.h"
#include "go.h"
#include "image.h"

static struct build_id image_build_id(const struct image *image) {
    struct build_id id = {0};
    for (size_t i = 0; image->segments && i < image->header.e_phnum && !id.size; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type != PT_NOTE) continue;
        uint8_t *notes = image_read(image, segment->p_offset, segment->p_filesz);
        for (uint64_t at = 0; notes && at + sizeof(Elf64_Nhdr) <= segment->p_filesz && !id.size;) {
            Elf64_Nhdr note;
            memcpy(&note, notes + at, sizeof note);
            uint64_t name = at + sizeof note, body = name + ((note.n_namesz + UINT64_C(3)) & ~UINT64_C(3));
            at = body + ((note.n_descsz + UINT64_C(3)) & ~UINT64_C(3));
            if (at > segment->p_filesz || note.n_type != NT_GNU_BUILD_ID) continue;
            if (note.n_namesz != 4 || memcmp(notes + name, "GNU", 4)) continue;
            id.size = note.n_descsz < BUILD_ID_SIZE ? note.n_descsz : BUILD_ID_SIZE;
            memcpy(id.bytes, notes + body, id.size);
        }
        free(notes);
    }
    return id;
}

static bool same_build(struct build_id a, struct build_id b) {
    return a.size == b.size && !memcmp(a.bytes, b.bytes, a.size);
}

static void read_frames(struct module *module, const struct image *image, uint64_t offset, uint64_t size,
                        uint64_t address) {
    uint8_t *data = image_read(image, offset, size);
    module->frames = (struct cursor){.data = data, .end = data ? size : 0, .address = address};
}

/* Through .eh_frame_hdr, whose table the linker has sorted. */
static void load_indexed(struct module *module, const struct image *image, const Elf64_Phdr *index) {
    uint8_t *data = image_read(image, index->p_offset, index->p_filesz);
    struct cursor c = {.data = data, .end = data ? index->p_filesz : 0, .address = index->p_vaddr};
    uint64_t version = read_unsigned(&c, 1), frames_encoding = read_unsigned(&c, 1);
    uint64_t count_encoding = read_unsigned(&c, 1), table_encoding = read_unsigned(&c, 1);
    uint64_t frames = read_pointer(&c, frames_encoding), count = read_pointer(&c, count_encoding);
    if (c.failed || version != 1 || table_encoding != 0x3b ||
        count > (c.end - c.at) / sizeof *module->table) {
        free(data);
        return;
    }
    module->table = memmove(data, data + c.at, count * sizeof *module->table);
    module->table_size = count;
    module->table_base = index->p_vaddr;
    for (size_t i = 0; i < image->header.e_phnum && !module->frames.data; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        uint64_t inside = frames - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && inside < segment->p_filesz)
            read_frames(module, image, segment->p_offset + inside, segment->p_filesz - inside, frames);
    }
}

/* Static executables have no .eh_frame_hdr. */
static void load_unindexed(struct module *module, const struct image *image) {
    Elf64_Shdr section = image_section(image, ".eh_frame");
    read_frames(module, image, section.sh_offset, section.sh_size, section.sh_addr);
    if (module->frames.data) cfi_index(module);
}

static void load_debug_frame(struct module *module, const struct image *image) {
    uint64_t size;
    uint8_t *data = image_dwarf(image, "debug_frame", &size);
    if (!data || !(module->debug_frame = malloc(sizeof *module))) return free(data);
    /* The section has no address. The table counts from one near the code. */
    struct cursor frames = {.data = data, .end = size, .address = image->header.e_entry};
    *module->debug_frame = (struct module){.frames = frames, .is_debug_frame = true};
    cfi_index(module->debug_frame);
}

/* The recorder made the plan, and holds it open for the whole run. */
static void load_plan(struct module *module) {
    struct image image = {.fd = atoi(module->path + strlen(PLAN_NAME))};
    struct stat status;
    if (fstat(image.fd, &status) || status.st_ino != module->inode) return;
    image.size = (uint64_t)status.st_size;
    module->plan = image_read(&image, 0, image.size);
}

static void load(struct module *module) {
    module->loaded = true;
    if (!strncmp(module->path, PLAN_NAME, strlen(PLAN_NAME))) return load_plan(module);
    struct image image = image_open(module->path);
    if (image.segments && image.header.e_machine == MACHINE &&
        same_build(image_build_id(&image), module->build_id)) {
        for (size_t i = 0; i < image.header.e_phnum && !module->table; i++)
            if (image.segments[i].p_type == PT_GNU_EH_FRAME) load_indexed(module, &image, &image.segments[i]);
        if (!module->table) load_unindexed(module, &image);
        if (!(module->go = go_load(&image))) load_debug_frame(module, &image);
        if (MACHINE == EM_AARCH64) {
            Elf64_Shdr plt = image_section(&image, ".plt");
            module->plt_start = plt.sh_addr;
            module->plt_end = plt.sh_addr + plt.sh_size;
        }
        module->entry_point = image.header.e_entry;
        module->segment_count = image.header.e_phnum;
        module->segments = image.segments;
        image.segments = NULL;
    }
    image_close(&image);
}

bool module_address(struct module *module, uint64_t offset, uint64_t *address) {
    if (!module->loaded) load(module);
    for (size_t i = 0; i < module->segment_count; i++) {
        const Elf64_Phdr *segment = &module->segments[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_offset < segment->p_filesz) {
            *address = offset - segment->p_offset + segment->p_vaddr;
            return true;
        }
    }
    return false;
}

void *module_bytes(const struct module *module, uint64_t offset, uint64_t size) {
    struct image image = image_open(module->path);
    void *bytes = image_read(&image, offset, size);
    image_close(&image);
    return bytes;
}

struct module *module_named(struct module **list, const char *path, struct build_id build_id,
                            uint64_t inode) {
    if (strcmp(path, "[vdso]") && (path[0] != '/' || path[1] == '/')) return NULL;
    if (!build_id.size) {
        struct image image = image_open(path);
        build_id = image_build_id(&image);
        image_close(&image);
    }
    if (build_id.size) inode = 0;
    struct module *module;
    for (module = *list; module; module = module->next)
        if (module->inode == inode && same_build(module->build_id, build_id) && !strcmp(module->path, path))
            return module;
    if (!(module = malloc(sizeof *module))) return NULL;
    *module = (struct module){.next = *list, .path = strdup(path), .build_id = build_id, .inode = inode};
    if (module->path) return *list = module;
    free(module);
    return NULL;
}

void modules_free(struct module *list) {
    for (struct module *next; list; list = next) {
        next = list->next;
        free(list->path);
        free(list->segments);
        free((void *)list->frames.data);
        free(list->table);
        free(list->plan);
        go_free(list->go);
        modules_free(list->debug_frame);
        free(list);
    }
}
