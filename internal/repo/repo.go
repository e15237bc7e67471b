// Package repo lets tests find the checkout that they run in, and its pinned tools.
package repo

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Root returns the checkout's top folder, found by walking up from the working directory.
var Root = sync.OnceValue(func() string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "tool")); err == nil {
			return dir
		}
	}
	panic("tests must run inside a checkout: no hack/tool above the working directory")
})

// Tool returns the path of a tool that hack/tool knows, which fetches it on first use.
func Tool(name string) (string, error) {
	var complaint strings.Builder
	cmd := exec.Command(filepath.Join(Root(), "hack", "tool"), name)
	cmd.Stderr = &complaint
	path, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("hack/tool %s: %w: %s", name, err, &complaint)
	}
	return strings.TrimSpace(string(path)), nil
}
