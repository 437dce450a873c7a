// A small web service in Go, with faults that a request turns on: GET /fault/NAME.
//
// Usage: vault PORT
package main

import (
	"crypto/sha256"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

var fault atomic.Value
var secrets sync.Mutex

//go:noinline
func deriveKey(rounds int) (key [32]byte) {
	for i := 0; i < rounds; i++ {
		key = sha256.Sum256(key[:])
	}
	return key
}

//go:noinline
func readIndex() {
	file, _ := os.OpenFile("index.lock", os.O_CREATE|os.O_RDWR, 0o600)
	defer file.Close()
	syscall.Flock(int(file.Fd()), syscall.LOCK_SH)
}

func handle(answer http.ResponseWriter, request *http.Request) {
	if strings.HasPrefix(request.URL.Path, "/fault/") {
		fault.Store(strings.TrimPrefix(request.URL.Path, "/fault/"))
		return
	}
	rounds := 100
	if fault.Load() == "more-rounds" {
		rounds = 10000
	}
	key := deriveKey(rounds)
	readIndex()
	secrets.Lock()
	if fault.Load() != "deadlock" {
		secrets.Unlock()
	}
	answer.Write(key[:])
}

func main() {
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(handle)))
}
