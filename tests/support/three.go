// The three functions of profiled.c in Go, with its actions `wait`, `spin=ROUNDS` and `long_sleep=ROUNDS`.
// `copy=FILE` has two callers share one leaf without a frame, and writes Go's own profile of that.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

var measured [3]time.Duration
var sum int
var source, target = make([]byte, 1<<16), make([]byte, 1<<16)

func cpuTime() time.Duration {
	const threadClock = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return time.Duration(now.Nano())
}

//go:noinline
func add() {
	for i := 0; i < 200_000; i++ {
		sum += i
	}
}

func spin(length time.Duration, work func()) time.Duration {
	start := cpuTime()
	for cpuTime()-start < length {
		work()
	}
	return cpuTime() - start
}

// A goroutine that sleeps blocks no thread, so these make a system call.

//go:noinline
func profiled_first(sleeps bool, length time.Duration) time.Duration {
	if !sleeps {
		return spin(length, add)
	}
	start, nap := time.Now(), syscall.NsecToTimespec(int64(length))
	syscall.Nanosleep(&nap, nil)
	return time.Since(start)
}

//go:noinline
func profiled_second(sleeps bool, length time.Duration) time.Duration {
	if !sleeps {
		return spin(length, add)
	}
	start, nap := time.Now(), syscall.NsecToTimespec(int64(length))
	syscall.Nanosleep(&nap, nil)
	return time.Since(start)
}

//go:noinline
func profiled_third(sleeps bool, length time.Duration) time.Duration {
	if !sleeps {
		return spin(length, add)
	}
	start, nap := time.Now(), syscall.NsecToTimespec(int64(length))
	syscall.Nanosleep(&nap, nil)
	return time.Since(start)
}

//go:noinline
func profiled_all(sleeps bool, rounds int, unit time.Duration) {
	for i := 0; i < rounds; i++ {
		measured[0] += profiled_first(sleeps, 3*unit)
		measured[1] += profiled_second(sleeps, 2*unit)
		measured[2] += profiled_third(sleeps, unit)
	}
}

//go:noinline
func copyOften() {
	for i := 0; i < 100; i++ {
		copy(target, source)
	}
}

//go:noinline
func copySeldom() {
	for i := 0; i < 100; i++ {
		copy(source, target)
	}
}

func copyUnderOwnProfile(path string) {
	file, _ := os.Create(path)
	pprof.StartCPUProfile(file)
	for i := 0; i < 3; i++ {
		spin(600*time.Millisecond, copyOften)
		spin(200*time.Millisecond, copySeldom)
	}
	pprof.StopCPUProfile()
}

func main() {
	runtime.LockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	for _, action := range os.Args[1:] {
		name, text, _ := strings.Cut(action, "=")
		rounds, _ := strconv.Atoi(text)
		switch name {
		case "wait":
			fmt.Println("waiting")
			<-signals
		case "spin":
			profiled_all(false, rounds, 5*time.Millisecond)
		case "long_sleep":
			profiled_all(true, rounds, 100*time.Millisecond)
		case "copy":
			copyUnderOwnProfile(text)
		}
	}
	fmt.Println("measured", measured[0].Seconds(), measured[1].Seconds(), measured[2].Seconds())
}
