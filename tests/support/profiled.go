// A Go workload for profiles. It behaves as profiled.c does with `wait first=N wait`.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

var sum int

//go:noinline
func add(count int) {
	for i := 0; i < count; i++ {
		sum += i
	}
}

// Each frame is large, so that the stack is deeper than a sample's copy.
//
//go:noinline
func descend(depth int) byte {
	var frame [8192]byte
	frame[sum&4095] = 1
	if depth > 0 {
		return descend(depth-1) + frame[depth]
	}
	add(600_000_000)
	return frame[0]
}

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	fmt.Println("waiting")
	<-signals
	descend(8)
	fmt.Println("waiting")
	<-signals
}
