#include "image.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ZLIB = 1, ZSTD = 2, MOST_GROWTH = 100 };

void *image_read(const struct image *image, uint64_t offset, uint64_t size) {
    if (!size || offset > image->size || size > image->size - offset) return NULL;
    uint8_t *data = malloc(size);
    if (data && image->memory) return memcpy(data, image->memory + offset, size);
    for (uint64_t done = 0; data && done < size;) {
        ssize_t got = pread(image->fd, data + done, size - done, (off_t)(offset + done));
        if (got <= 0) {
            free(data);
            return NULL;
        }
        done += (uint64_t)got;
    }
    return data;
}

void image_close(struct image *image) {
    if (image->fd >= 0) close(image->fd);
    free(image->segments);
}

struct image image_open(const char *path) {
    struct image image = {.fd = -1};
    struct stat status;
    if (!strcmp(path, "[vdso]")) {
        const Elf64_Ehdr *own = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
        if (!own || own->e_ident[EI_CLASS] != ELFCLASS64) return image;
        image.memory = (const uint8_t *)own;
        image.size = own->e_shoff + (uint64_t)own->e_shnum * own->e_shentsize;
    } else if (!stat(path, &status) && S_ISREG(status.st_mode)) {
        image.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        image.size = (uint64_t)status.st_size;
    }
    Elf64_Ehdr *header = image_read(&image, 0, sizeof *header);
    if (header && !memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_ident[EI_CLASS] == ELFCLASS64) {
        image.header = *header;
        image.segments = image_read(&image, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr));
    }
    free(header);
    return image;
}

Elf64_Shdr image_section(const struct image *image, const char *name) {
    const Elf64_Ehdr *header = &image->header;
    Elf64_Shdr found = {0};
    if (header->e_shstrndx >= header->e_shnum) return found;
    Elf64_Shdr *sections = image_read(image, header->e_shoff, header->e_shnum * sizeof *sections);
    if (!sections) return found;
    const Elf64_Shdr *strings = &sections[header->e_shstrndx];
    char *names = image_read(image, strings->sh_offset, strings->sh_size);
    size_t size = strlen(name) + 1;
    for (size_t i = 0; names && i < header->e_shnum && !found.sh_size; i++)
        if ((uint64_t)sections[i].sh_name + size <= strings->sh_size &&
            !memcmp(names + sections[i].sh_name, name, size))
            found = sections[i];
    free(names);
    free(sections);
    return found;
}

/* The libraries are looked for only now, so that the recorder starts without them. */
static bool unpack(uint32_t method, void *out, size_t size, const void *packed, size_t packed_size) {
    if (method != ZLIB && method != ZSTD) return false;
    void *library = dlopen(method == ZLIB ? "libz.so.1" : "libzstd.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) return false;
    unsigned long got = size;
    bool done;
    if (method == ZLIB) {
        int (*inflate)(void *, unsigned long *, const void *, unsigned long) = dlsym(library, "uncompress");
        done = inflate && !inflate(out, &got, packed, packed_size) && got == size;
    } else {
        size_t (*inflate)(void *, size_t, const void *, size_t) = dlsym(library, "ZSTD_decompress");
        done = inflate && inflate(out, size, packed, packed_size) == size;
    }
    dlclose(library);
    return done;
}

void *image_dwarf(const struct image *image, const char *name, uint64_t *size) {
    char spelt[32];
    snprintf(spelt, sizeof spelt, ".%s", name);
    Elf64_Shdr section = image_section(image, spelt);
    bool old_style = !section.sh_size;
    snprintf(spelt, sizeof spelt, ".z%s", name);
    if (old_style) section = image_section(image, spelt);
    if (section.sh_type == SHT_NOBITS) return NULL;
    uint8_t *data = image_read(image, section.sh_offset, *size = section.sh_size), *plain = NULL;
    if (!data || !(old_style || section.sh_flags & SHF_COMPRESSED)) return data;

    Elf64_Chdr header = {.ch_type = ZLIB};
    size_t skipped = old_style ? 12 : sizeof header; /* The old one is "ZLIB" and a big-endian size. */
    if (section.sh_size > skipped) {
        if (!old_style) memcpy(&header, data, sizeof header);
        for (size_t i = 4; old_style && i < skipped; i++) header.ch_size = header.ch_size << 8 | data[i];
        *size = header.ch_size;
        if (*size && *size / MOST_GROWTH < section.sh_size) plain = malloc(*size);
    }
    if (plain && !unpack(header.ch_type, plain, *size, data + skipped, section.sh_size - skipped)) {
        free(plain);
        plain = NULL;
    }
    free(data);
    return plain;
}

uint64_t image_pointer(const struct image *image, const Elf64_Shdr *section, uint64_t at) {
    uint64_t *stored = at + 8 <= section->sh_size ? image_read(image, section->sh_offset + at, 8) : NULL;
    uint64_t value = stored ? *stored : 0;
    free(stored);
    if (value) return value;
    /* Some linkers leave the value to a relocation. */
    Elf64_Shdr table = image_section(image, ".rela.dyn");
    if (!table.sh_size) table = image_section(image, ".rela");
    Elf64_Rela *rows = image_read(image, table.sh_offset, table.sh_size);
    for (size_t i = 0; rows && !value && i < table.sh_size / sizeof *rows; i++)
        if (rows[i].r_offset == section->sh_addr + at) value = (uint64_t)rows[i].r_addend;
    free(rows);
    return value;
}
