/* Counts the words of a made-up text, page by page. docs/tutorial.md finds out why it is slow. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGES = 100, WORDS_PER_PAGE = 500, VOCABULARY = 30000, LETTERS = 6, BUCKETS = 65521 };

struct entry {
    struct entry *next;
    char word[LETTERS + 1];
    long count;
};

static struct entry *table[BUCKETS];
static long distinct;

static void next_word(char *word) {
    static unsigned state = 1;
    state = state * 1664525 + 1013904223;
    unsigned letters = (state >> 8) % VOCABULARY * 2654435761u;
    for (int i = 0; i < LETTERS; i++, letters /= 26)
        word[i] = 'a' + letters % 26;
    word[LETTERS] = 0;
}

static unsigned hash(const char *word) {
    unsigned sum = 0;
    while (*word)
        sum = sum + *word++;
    return sum;
}

static int matches(const struct entry *entry, const char *word) {
    return strcmp(entry->word, word) == 0;
}

int (*same)(const struct entry *, const char *) = matches;

struct entry *find(const char *word) {
    struct entry **bucket = &table[hash(word) % BUCKETS];
    for (struct entry *entry = *bucket; entry; entry = entry->next)
        if (same(entry, word))
            return entry;

    struct entry *added = calloc(1, sizeof *added);
    if (!added)
        abort();
    strcpy(added->word, word);
    added->next = *bucket;
    distinct++;
    return *bucket = added;
}

void count_page(void) {
    char word[LETTERS + 1];
    for (int i = 0; i < WORDS_PER_PAGE; i++) {
        next_word(word);
        find(word)->count++;
    }
}

int main(void) {
    for (int page = 0; page < PAGES; page++)
        count_page();
    printf("%d words, %ld distinct\n", PAGES * WORDS_PER_PAGE, distinct);
}
