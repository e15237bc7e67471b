package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestDownloadKeepsOnlyWhatMatchesItsChecksum(t *testing.T) {
	sum := fmt.Appendf(nil, "%x\n", sha256.Sum256([]byte("program")))
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"good": {Data: []byte("program")}, "good.sha256": {Data: sum}, "cut": {Data: []byte("prog")}, "cut.sha256": {Data: sum},
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "tool")
	require.ErrorContains(t, download(server.URL+"/cut", file), "checksum")
	require.ErrorContains(t, download(server.URL+"/absent", file), "404")
	require.NoFileExists(t, file)
	require.NoError(t, download(server.URL+"/good", file))
	require.FileExists(t, file)
}
