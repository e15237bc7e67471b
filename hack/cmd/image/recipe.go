package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"go.yaml.in/yaml/v3"
)

// recipe is the content of hack/images/NAME.yaml. Map keys are paths in the image.
// Sources are relative to the repository's root.
type recipe struct {
	// Prepare is a shell command that runs first, for sources that must be fetched or made.
	Prepare string `yaml:"prepare"`
	// Debs are Debian packages, unpacked with their dependencies. Their install scripts do not run.
	Debs []string `yaml:"debs"`
	// PublicCAs adds Debian's bundle of public certificate authorities.
	PublicCAs bool `yaml:"publicCAs"`
	// Go names the folders of main packages.
	Go map[string]string `yaml:"go"`
	// Binaries are programs of this machine, by path or on PATH, copied with their shared libraries.
	Binaries map[string]string `yaml:"binaries"`
	// Files are files or folders, copied as they are.
	Files map[string]string `yaml:"files"`
	// Links are symbolic links.
	Links map[string]string `yaml:"links"`

	Entrypoint []string `yaml:"entrypoint"`
	Env        []string `yaml:"env"`
	User       string   `yaml:"user"`
}

func readRecipe(image string) (recipe, error) {
	r := recipe{User: "65532:65532"}
	path := filepath.Join("hack", "images", image+".yaml")
	text, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&r); err != nil {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// plainLayer skips compression, which would take longer than all the rest of a local build.
func plainLayer(archive []byte) (v1.Layer, error) {
	return static.NewLayer(archive, types.OCIUncompressedLayer), nil
}

func gzipLayer(archive []byte) (v1.Layer, error) {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// assemble follows a recipe, keeping Go programs under binDir. The same inputs give the same digest.
func assemble(image, arch, binDir string, newLayer func([]byte) (v1.Layer, error)) (v1.Image, error) {
	r, err := readRecipe(image)
	if err != nil {
		return nil, err
	}
	files := tree{}
	if err := r.addPackages(files, arch); err != nil {
		return nil, err
	}
	if err := r.addOwnFiles(files, filepath.Join(binDir, arch, image), arch); err != nil {
		return nil, err
	}
	archive, err := files.archive()
	if err != nil {
		return nil, err
	}
	layer, err := newLayer(archive)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: r.Entrypoint,
			Env:        append([]string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, r.Env...),
			User:       r.User,
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func (r recipe) addPackages(files tree, arch string) error {
	if len(r.Debs) > 0 {
		dir, err := output(exec.Command("hack/debs", append([]string{arch}, r.Debs...)...))
		if err != nil {
			return err
		}
		if err := files.copy("/", dir); err != nil {
			return err
		}
	}
	if !r.PublicCAs {
		return nil
	}
	dir, err := output(exec.Command("hack/debs", arch, "--alone", "ca-certificates"))
	if err != nil {
		return err
	}
	return files.concatenate("/etc/ssl/certs/ca-certificates.crt", filepath.Join(dir, "usr/share/ca-certificates/mozilla"))
}

func (r recipe) addOwnFiles(files tree, binDir, arch string) error {
	if r.Prepare != "" {
		if _, err := output(exec.Command("bash", "-euc", r.Prepare)); err != nil {
			return err
		}
	}
	for path, pkg := range r.Go {
		binary, err := filepath.Abs(filepath.Join(binDir, path))
		if err != nil {
			return err
		}
		// Without VCS stamps a commit that does not touch the program does not change its image.
		build := exec.Command("go", "-C", pkg, "build", "-buildvcs=false", "-ldflags=-s -w "+os.Getenv("GO_LDFLAGS"), "-o", binary)
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
		if _, err := output(build); err != nil {
			return err
		}
		if err := files.copy(path, binary); err != nil {
			return err
		}
	}
	for path, program := range r.Binaries {
		if err := files.copyProgram(path, program); err != nil {
			return err
		}
	}
	for path, source := range r.Files {
		if err := files.copy(path, source); err != nil {
			return err
		}
	}
	for path, target := range r.Links {
		files.link(path, target)
	}
	return nil
}

// output runs a command with its complaints passed on to the user.
func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}
