package main

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// compare reads the request's path at the apiserver's usual address and at another, which has a CA of its own: 3,000 times
// a side, in turns of 300.
func compare(r *http.Request, config *rest.Config) (s stats, err error) {
	usual, err := reader(config.Host+r.FormValue("path"), config.CAFile, config.BearerTokenFile)
	if err != nil {
		return s, err
	}
	other, err := reader(r.FormValue("other")+r.FormValue("path"), r.FormValue("ca"), config.BearerTokenFile)
	for i := 0; i < 6000 && err == nil; i++ {
		read, times := usual, &s.Latencies
		if i/300%2 == 1 {
			read, times = other, &s.OtherLatencies
		}
		start := time.Now()
		err = read()
		*times = append(*times, time.Since(start))
	}
	return s, err
}

// reader offers HTTP/2, as client-go does, and does nothing with the answer.
func reader(url, caFile, tokenFile string) (func() error, error) {
	roots, caErr := cert.NewPool(caFile)
	token, tokenErr := os.ReadFile(tokenFile)
	r, urlErr := http.NewRequest(http.MethodGet, url, nil) //nolint:noctx // The benchmark ends the pod.
	if err := cmp.Or(caErr, tokenErr, urlErr); err != nil {
		return nil, err
	}
	r.Header.Set("Authorization", "Bearer "+string(token))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	return func() error {
		resp, err := client.Do(r)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", url, resp.Status)
		}
		return err
	}, nil
}
