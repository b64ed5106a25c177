/* Reads pieces of an ELF file. It is not mapped: one that is rewritten during the run would raise SIGBUS. */
#pragma once

#include <elf.h>
#include <stdint.h>

struct image {
    int fd;
    const uint8_t *memory; /* The vDSO has no file. Ours is the same as the program's. */
    uint64_t size;
    Elf64_Ehdr header;
    Elf64_Phdr *segments;
};

/* Leaves `segments` NULL for anything but a readable 64-bit ELF file. */
struct image image_open(const char *path);
void image_close(struct image *image);

/* A piece of the file, to be freed, or NULL. */
void *image_read(const struct image *image, uint64_t offset, uint64_t size);

/* All zeros if there is none. */
Elf64_Shdr image_section(const struct image *image, const char *name);

/* The contents of a section of DWARF such as "debug_frame", compressed or not. To be freed, or NULL. */
void *image_dwarf(const struct image *image, const char *name, uint64_t *size);

/* The pointer at a place in a section, as the module counts addresses. 0 if it cannot be read. */
uint64_t image_pointer(const struct image *image, const Elf64_Shdr *section, uint64_t at);
