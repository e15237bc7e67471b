package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// FreePorts returns the first of a block of ports, for a server that must be told its port. They are below those that Linux
// hands to outgoing connections, one of which could take a port before the server does.
func FreePorts(t testing.TB, count int) int {
	t.Helper()
	for range 100 {
		if first := 20000 + rand.IntN(10000); areFree(first, count) {
			return first
		}
	}
	t.Fatalf("found no block of %d free ports", count)
	return 0
}

func areFree(first, count int) bool {
	for port := first; port < first+count; port++ {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil || listener.Close() != nil {
			return false
		}
	}
	return true
}
