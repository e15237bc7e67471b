// Command plainproxy is the benchmarks' baseline: httputil.ReverseProxy with its defaults, and TLS on both sides.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
)

func main() {
	listen, apiserver, caFile, certFile, keyFile := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	ca, err := os.ReadFile(caFile)
	if err != nil {
		log.Fatal(err)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: apiserver})
	proxy.Transport = transport
	log.Fatal(http.ListenAndServeTLS(listen, certFile, keyFile, proxy))
}
