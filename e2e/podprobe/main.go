// Command podprobe calls the apiserver as an in-cluster client does, and prints who answered and
// whom the apiserver took it for. The injection tests run it in pods of many shapes.
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var (
	host    = flag.String("host", "", "the apiserver's host:port, in place of the environment's")
	account = flag.String("account", "/var/run/secrets/kubernetes.io/serviceaccount", "the folder with the token")
	caFile  = flag.String("ca", "", "the CA bundle, in place of the folder's ca.crt")
	listen  = flag.String("listen", "", "an address to occupy")
	repeat  = flag.Bool("repeat", false, "call once a second until stopped, through failures too")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if *listen != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *listen)
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }()
	}
	client, err := newClient()
	if err != nil {
		return err
	}
	if !*repeat {
		return call(ctx, client)
	}
	for {
		if err := call(ctx, client); err != nil {
			fmt.Println("failed:", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

// newClient reads the CA bundle once, as real clients do.
func newClient() (*http.Client, error) {
	bundle, err := os.ReadFile(cmp.Or(*caFile, filepath.Join(*account, "ca.crt")))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, errors.New("the CA bundle holds no certificate")
	}
	return &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}, nil
}

func call(ctx context.Context, client *http.Client) error {
	token, err := os.ReadFile(filepath.Join(*account, "token"))
	if err != nil {
		return err
	}
	address := cmp.Or(*host, net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+"/apis/authentication.k8s.io/v1/selfsubjectreviews", strings.NewReader("{}"))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusCreated {
		return errors.New(response.Status)
	}
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	if err := json.NewDecoder(response.Body).Decode(&review); err != nil {
		return err
	}
	fmt.Printf("issuer=%q user=%s\n", response.TLS.PeerCertificates[0].Issuer.CommonName, review.Status.UserInfo.Username)
	return nil
}
