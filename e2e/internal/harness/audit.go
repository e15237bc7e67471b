package harness

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
)

func (c *Cluster) openAuditLog() *os.File {
	c.t.Helper()
	file, err := os.Open(cmp.Or(os.Getenv("E2E_AUDIT_LOG"), filepath.Join(os.Getenv("CLUSTER_DIR"), "audit.log")))
	require.NoError(c.t, err, "the tests need the apiserver's audit log: set E2E_AUDIT_LOG")
	return file
}

// auditEnd returns where the log's last whole line ends.
func (c *Cluster) auditEnd() int64 {
	file := c.openAuditLog()
	defer func() { _ = file.Close() }()
	size, err := file.Seek(0, io.SeekEnd)
	require.NoError(c.t, err)
	tail := make([]byte, min(size, 1<<16))
	start := size - int64(len(tail))
	_, err = file.ReadAt(tail, start)
	require.NoError(c.t, err)
	return start + int64(bytes.LastIndexByte(tail, '\n')) + 1
}

// Audit returns the writes, lists and watches that a namespace's service accounts have made since New.
// An entry appears a moment after its response.
func (c *Cluster) Audit(namespace string) []audit.Request {
	c.t.Helper()
	c.auditMu.Lock()
	defer c.auditMu.Unlock()
	file := c.openAuditLog()
	defer func() { _ = file.Close() }()
	_, err := file.Seek(c.auditOffset, io.SeekStart)
	require.NoError(c.t, err)
	fresh, size, err := audit.Read(file)
	require.NoError(c.t, err)
	c.auditOffset += size
	c.audited = append(c.audited, fresh...)

	var requests []audit.Request
	for _, r := range c.audited {
		if strings.HasPrefix(r.User, "system:serviceaccount:"+namespace+":") {
			requests = append(requests, r)
		}
	}
	return requests
}

// Writes returns the part of Audit that tried to change one of the resources.
func (c *Cluster) Writes(namespace string, resources ...string) []audit.Request {
	c.t.Helper()
	return slices.DeleteFunc(c.Audit(namespace), func(r audit.Request) bool {
		return !r.IsWrite() || !slices.Contains(resources, r.Resource)
	})
}
