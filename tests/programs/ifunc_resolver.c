/* Code that the loader runs. A library's resolver runs even before the probe has been relocated. */
#include <stdio.h>
#ifndef USER
static int add_one(int x) { return x + 1; }
static void *choose(void) { return add_one; }
static int chosen(int) __attribute__((ifunc("choose")));
int step(int x) { return chosen(x); }
#endif
#ifndef LIBRARY
int step(int);
static void before_libc(void) {}
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = before_libc;
int main(void) { printf("%d\n", step(1)); }
#endif
