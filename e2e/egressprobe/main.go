// Command egressprobe is both ends of the egress test. "serve" is a web server (8080, and 8443 with TLS) and a company's
// HTTP proxy (3128); "call 'METHOD URL'..." makes calls with Go's default client; with no arguments it waits.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/elazarl/goproxy"
)

func main() {
	switch {
	case len(os.Args) == 1:
		time.Sleep(24 * time.Hour)
	case os.Args[1] == "serve":
		serve()
	default:
		for _, arg := range os.Args[2:] {
			method, url, _ := strings.Cut(arg, " ")
			if err := call(method, url); err != nil {
				fmt.Println(err)
			}
			fmt.Println("---")
		}
	}
}

func serve() {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.Printf("served %s %s%s", r.Method, r.Host, r.URL.Path)
		_, _ = fmt.Fprintf(w, "served for %s\n", r.RemoteAddr)
	})
	failed := make(chan error)
	go func() { failed <- http.ListenAndServe(":8080", echo) }()
	go func() { failed <- http.ListenAndServe(":3128", goproxy.NewProxyHttpServer()) }()
	go func() { failed <- http.ListenAndServeTLS(":8443", "/tls/tls.crt", "/tls/tls.key", echo) }()
	log.Fatal(<-failed)
}

func call(method, url string) error {
	r, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Timeout: time.Minute}).Do(r)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(os.Stdout, resp.Body)
	return err
}
