// An app between nginx and PostgreSQL: offers PORT DATABASE_PORT
package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

var pool = make(chan *bufio.ReadWriter, 8)
var rounds atomic.Int64

// Sends one message of PostgreSQL's protocol, and reads until the server is ready for the next.
func exchange(database *bufio.ReadWriter, kind string, body string) {
	database.WriteString(kind)
	binary.Write(database, binary.BigEndian, int32(4+len(body)))
	database.WriteString(body)
	database.Flush()
	var header [5]byte
	for header[0] != 'Z' {
		if _, err := io.ReadFull(database, header[:]); err != nil || header[0] == 'E' {
			log.Fatal("the database has failed: ", err)
		}
		database.Discard(int(binary.BigEndian.Uint32(header[1:])) - 4)
	}
}

//go:noinline
func rankOffers() (rank uint64) {
	for i := rounds.Load(); i > 0; i-- {
		rank = rank*6364136223846793005 + uint64(i) ^ rank>>7
	}
	return rank
}

func main() {
	rounds.Store(50000)
	for i := 0; i < cap(pool); i++ {
		socket, err := net.Dial("tcp", "127.0.0.1:"+os.Args[2])
		if err != nil {
			log.Fatal(err)
		}
		database := bufio.NewReadWriter(bufio.NewReader(socket), bufio.NewWriter(socket))
		exchange(database, "", "\x00\x03\x00\x00user\x00postgres\x00\x00")
		pool <- database
	}
	http.HandleFunc("/page.txt", func(reply http.ResponseWriter, _ *http.Request) {
		database := <-pool
		exchange(database, "Q", "SELECT abalance FROM pgbench_accounts WHERE aid = 7\x00")
		pool <- database
		binary.Write(reply, binary.BigEndian, rankOffers())
	})
	http.HandleFunc("/poll", func(http.ResponseWriter, *http.Request) { time.Sleep(8 * time.Second) })
	http.HandleFunc("/stream", func(reply http.ResponseWriter, request *http.Request) {
		for request.Context().Err() == nil {
			io.WriteString(reply, "news\n")
			reply.(http.Flusher).Flush()
			time.Sleep(50 * time.Millisecond)
		}
	})
	http.HandleFunc("/fault/slow-ranking", func(http.ResponseWriter, *http.Request) { rounds.Store(4000000) })
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
