/* A wrapper's frame has the program's own code below it, and any other of ours does not. So wrappers get
 * a section of their own, by which formats/symbols tells them apart. It lies past what a start-up reads. */
SECTIONS {
    .wrappers : {
        HIDDEN(wrappers_start = .);
        */mpi/*.c.o(.text .text.hot .text.unlikely)
        */openmp/*.c.o(.text .text.hot .text.unlikely)
        */gil.c.o(.text .text.hot .text.unlikely)
        */children.c.o(.text .text.hot .text.unlikely)
        */exits.c.o(.text .text.hot .text.unlikely)
        */probe/threads.c.o(.text .text.hot .text.unlikely)
        */loading.c.o(.text .text.hot .text.unlikely)
        HIDDEN(wrappers_end = .);
    }
} INSERT AFTER .rodata;

/* What every process touches as it starts shares the one page that the loader has written to already. */
SECTIONS {
    .start : {
        *crtbegin*.o(.bss) */linking.c.o(.bss) */loading.c.o(.bss) */python.c.o(.bss) */state.c.o(.bss)
        */process.c.o(.bss) */section.c.o(.bss) */startup.c.o(.bss) */identity.c.o(.bss) */exits.c.o(.bss)
        */environment.c.o(.bss)
    }
} INSERT BEFORE .bss;

/* libc takes thread-local data out of every thread's stack, so it has no padding. */
SECTIONS {
    .tbss : { *(SORT_BY_ALIGNMENT(.tbss)) }
} INSERT AFTER .tdata;
