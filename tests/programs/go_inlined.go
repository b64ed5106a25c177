// Inlined calls, a goroutine, and names that look like the clones of a C compiler.
package main

type body struct{ sum int }

func (b *body) mix(i int) { b.sum = (b.sum + i*7) % 1009 }

func cold(b *body, i int) { b.mix(i) }

//go:noinline
func part(b *body) {
	for i := 0; i < 3e7; i++ {
		cold(b, i)
	}
}

func worker(done chan int) {
	var b body
	part(&b)
	done <- b.sum
}

func main() {
	done := make(chan int)
	go worker(done)
	println(<-done)
}
