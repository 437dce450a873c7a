// A server that takes 5 ms, and a client that tells its own figures.
//
//	service serve ADDRESS [CERTIFICATE KEY]
//	service ask URL REQUESTS AT_ONCE keep|close|h2
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

func serve(address string, files []string) error {
	http.HandleFunc("/", func(reply http.ResponseWriter, _ *http.Request) {
		time.Sleep(5 * time.Millisecond)
		io.WriteString(reply, "done\n")
	})
	if len(files) == 2 {
		return http.ListenAndServeTLS(address, files[0], files[1], nil)
	}
	return http.ListenAndServe(address, nil)
}

// From when it has its connection until the reply begins.
func askOnce(client *http.Client, url string, wantsHTTP2 bool) time.Duration {
	var start, end time.Time
	trace := &httptrace.ClientTrace{
		GotConn:              func(httptrace.GotConnInfo) { start = time.Now() },
		GotFirstResponseByte: func() { end = time.Now() },
	}
	request, _ := http.NewRequest("GET", url, nil)
	request.Header.Set("User-Agent", "a client whose requests are as long as the hello of TLS could be, with this")
	reply, err := client.Do(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil || reply.StatusCode != 200 || (reply.ProtoMajor == 2) != wantsHTTP2 {
		log.Fatal(reply, err)
	}
	io.Copy(io.Discard, reply.Body)
	reply.Body.Close()
	return end.Sub(start)
}

func ask(url string, requests int, atOnce int, mode string) {
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		DisableKeepAlives:   mode == "close",
		ForceAttemptHTTP2:   mode == "h2",
		MaxIdleConnsPerHost: atOnce,
		MaxConnsPerHost:     map[bool]int{true: 1, false: atOnce}[mode == "h2"],
	}}
	var total atomic.Int64
	var group sync.WaitGroup
	for i := 0; i < atOnce; i++ {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			time.Sleep(time.Duration(i) * 300 * time.Microsecond)
			for done := 0; done < requests/atOnce; done++ {
				total.Add(int64(askOnce(client, url, mode == "h2")))
			}
		}(i)
	}
	group.Wait()
	fmt.Println(time.Duration(total.Load()).Seconds() / float64(requests))
}

func main() {
	if os.Args[1] == "serve" {
		log.Fatal(serve(os.Args[2], os.Args[3:]))
	}
	requests, _ := strconv.Atoi(os.Args[3])
	atOnce, _ := strconv.Atoi(os.Args[4])
	ask(os.Args[2], requests, atOnce, os.Args[5])
}
