//go:build !linux

package upstream

import "syscall"

// setUserTimeout has nothing to set here. Pods run on Linux; this file lets the package build on a developer's machine.
func setUserTimeout(_, _ string, _ syscall.RawConn) error { return nil }
