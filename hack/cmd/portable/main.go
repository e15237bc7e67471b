// Command portable does for the scripts in hack/ what Linux and macOS have no common program for.
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"
)

const usage = `usage: portable sum                  print the SHA-256 of standard input
       portable lock                 lock the file that is standard input, until all who have it open close it
       portable download URL FILE    fetch a program, and check it against URL.sha256`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "portable:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "sum":
		hash := sha256.New()
		_, err := io.Copy(hash, os.Stdin)
		fmt.Printf("%x\n", hash.Sum(nil))
		return err
	case len(args) == 1 && args[0] == "lock":
		return syscall.Flock(syscall.Stdin, syscall.LOCK_EX)
	case len(args) == 3 && args[0] == "download":
		return download(args[1], args[2])
	}
	return errors.New(usage)
}

func download(url, file string) error {
	sum, err := get(url + ".sha256")
	if err != nil {
		return err
	}
	program, err := get(url)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(string(sum), fmt.Sprintf("%x", sha256.Sum256(program))) {
		return fmt.Errorf("%s does not match its checksum", url)
	}
	if err := os.WriteFile(file+".tmp", program, 0o755); err != nil {
		return err
	}
	return os.Rename(file+".tmp", file)
}

func get(url string) ([]byte, error) {
	resp, err := (&http.Client{Timeout: 10 * time.Minute}).Get(url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
