/* Each thread's own hash table of the places that call the enter hook. It is at most half full. */
#include "probe.h"

enum { FIRST_SIZE = SMALL_BYTES / sizeof(struct site) };

static size_t table_bytes(void) { return ((size_t)self.site_mask + 1) * sizeof(struct site); }

void sites_free(void) {
    release(self.sites, table_bytes());
    self.sites = NULL;
}

bool sites_prepare(void) {
    uint64_t unloaded = unloads;
    if (self.sites && self.unloads == (uint32_t)unloaded) return true;
    sites_free(); /* Other code may have taken the addresses of an unloaded library. */
    self.unloads = (uint32_t)unloaded;
    self.site_mask = FIRST_SIZE - 1;
    self.site_count = 0;
    self.sites = allocate(table_bytes());
    return self.sites;
}

static bool grow(void) {
    size_t bytes = table_bytes();
    struct site *old = self.sites, *larger = allocate(2 * bytes);
    if (!larger) return false;
    self.sites = larger;
    self.site_mask = 2 * self.site_mask + 1;
    for (const struct site *site = old; site < old + bytes / sizeof *old; site++)
        if (site->address) *sites_find(site->address, site->function) = *site;
    release(old, bytes);
    return true;
}

static struct site *find_or_add(uintptr_t address, uintptr_t function) {
    struct site *site = sites_find(address, function);
    if (site->address) return site;
    if (2 * self.site_count > self.site_mask && !grow()) {
        thread_mute();
        return NULL;
    }
    self.site_count++;
    site = sites_find(address, function);
    *site = (struct site){address, function, define_function(function) << KIND_BITS, 0, sizeof(uintptr_t)};
    return site;
}

/* With its mode brought up to date. NULL if the thread has run out of memory. */
struct site *sites_learn(uintptr_t address, uintptr_t function) {
    struct site *site = find_or_add(address, function);
    return site && (site->mode = functions_mode(site->code)) ? site : NULL;
}
