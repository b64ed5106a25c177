// Works in Go and then in C, which runs on another stack.
package main

/*
__attribute__((noinline)) static void inner(void) { for (volatile long i = 0; i < 50000000; i++); }
static int outer(void) { inner(); return 1; }
*/
import "C"

//go:noinline
func leaf(n int) (s int) {
	for i := 0; i < n; i++ {
		s = (s + i*7) % 1009
	}
	return
}

//go:noinline
func middle() int { return leaf(3e7) + 1 }

func main() { println(middle(), C.outer()) }
