package hack_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"
)

// A second architecture compiles Kubernetes again, which takes minutes: ask for it with ARCHS=amd64,arm64.
func TestReleasePushesWhatTheManifestNames(t *testing.T) {
	archs := cmp.Or(os.Getenv("ARCHS"), runtime.GOARCH)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository, dist := server.Listener.Addr().String()+"/team", t.TempDir()

	release := exec.Command("./release", repository, "v9.8.7", archs)
	release.Env = append(os.Environ(), "DIST="+dist, "SYSTEMS="+runtime.GOOS)
	out, err := release.CombinedOutput()
	require.NoError(t, err, "%s", out)
	manifest, err := os.ReadFile(filepath.Join(dist, "install.yaml"))
	require.NoError(t, err)
	require.NotRegexp(t, `ctrlmesh\.dev/\w+:dev`, string(manifest))
	run := func(program string, args ...string) string {
		cmd := exec.Command(program, args...)
		cmd.Dir = dist
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	require.Equal(t, 2+len(strings.Split(archs, ",")), strings.Count(run("sha256sum", "--check", "checksums.txt"), "\n"))
	cli := filepath.Join(dist, "ctrlmesh-"+runtime.GOOS+"-"+runtime.GOARCH)
	require.Contains(t, run(cli, "version", "--client"), "v9.8.7")
	installers := []string{run(cli, "install", "--dry-run"), run("tar", "-xzOf", "ctrlmesh-9.8.7.tgz", "ctrlmesh/values.yaml")}

	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	for image, programs := range map[string][]string{
		"manager": {"ctrlmesh-manager"},
		"proxy":   {"ctrlmesh-proxy", "usr/sbin/xtables-nft-multi", "usr/sbin/xtables-legacy-multi"},
	} {
		named := regexp.MustCompile(regexp.QuoteMeta(repository+"/"+image) + `:v9\.8\.7@sha256:\w+`).Find(manifest)
		ref, err := name.NewDigest(string(named))
		require.NoError(t, err, "the manifest's reference to %s", image)
		for _, installer := range installers {
			require.Contains(t, installer, string(named))
		}
		for arch := range strings.SplitSeq(archs, ",") {
			img, err := remote.Image(ref, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
			require.NoError(t, err)
			files := filesOf(t, img)
			for _, program := range programs {
				binary, err := elf.NewFile(bytes.NewReader(files[program]))
				require.NoError(t, err, program)
				require.Equal(t, machines[arch], binary.Machine, program)
			}
		}
	}
}

func filesOf(t *testing.T, img v1.Image) map[string][]byte {
	files := map[string][]byte{}
	for archive := tar.NewReader(mutate.Extract(img)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		files[header.Name], err = io.ReadAll(archive)
		require.NoError(t, err)
	}
}

func TestReleaseRefusesBadInput(t *testing.T) {
	for want, args := range map[string][]string{
		"REGISTRY=": {"", "v1", "amd64"},
		"TAG is":    {"127.0.0.1:1/team", "v1+build", "amd64"},
		"ARCHS is":  {"127.0.0.1:1/team", "v1", "x86"},
	} {
		out, err := exec.Command("./release", args...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), want)
	}
}
