// Once it gets SIGUSR1, calls `grow` 100 times, each on a new stack that has to grow under it.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

//go:noinline
func descend(depth int) int {
	var frame [256]int
	frame[depth%len(frame)] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + frame[depth%len(frame)]
}

// Its frame is larger than a new stack, so Go enters it twice.
//
//go:noinline
func grow(depth int) int {
	var frame [4096]int
	frame[depth] = descend(depth)
	return frame[depth/2]
}

func main() {
	start := make(chan os.Signal, 1)
	signal.Notify(start, syscall.SIGUSR1)
	fmt.Println("waiting")
	<-start
	for round := 0; round < 100; round++ {
		done := make(chan int)
		go func() { done <- grow(50) }()
		<-done
	}
}
