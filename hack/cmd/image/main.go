// Command image assembles container images from recipes. hack/image runs it, from the repository's root.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	var names []string
	var do func(string) (string, error)
	switch {
	case len(args) > 1 && args[0] == "build":
		names, do = args[1:], save
	case len(args) > 4 && args[0] == "push":
		names = args[4:]
		do = func(image string) (string, error) {
			return push(image, args[1]+"/"+image+":"+args[2], strings.Split(args[3], ","))
		}
	default:
		return errors.New("usage: build NAME... | push REGISTRY TAG ARCH,... NAME")
	}
	for _, image := range names {
		result, err := do(image)
		if err != nil {
			return fmt.Errorf("%s: %w", image, err)
		}
		fmt.Println(result)
	}
	return nil
}

// save writes the image for this machine to a file, unless the file already holds it, and returns the file's path.
func save(image string) (string, error) {
	tag, err := name.NewTag("ctrlmesh.dev/" + image + ":dev")
	if err != nil {
		return "", err
	}
	img, err := assemble(image, runtime.GOARCH, ".build/bin", plainLayer)
	if err != nil {
		return "", err
	}
	path := filepath.Join(".build", "images", image+".tar")
	if holds(path, img) {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	if err := tarball.WriteToFile(path+".tmp", tag, img); err != nil {
		return "", err
	}
	return path, os.Rename(path+".tmp", path)
}

func holds(path string, img v1.Image) bool {
	saved, err := tarball.ImageFromPath(path, nil)
	if err != nil {
		return false
	}
	have, haveErr := saved.ConfigName()
	want, wantErr := img.ConfigName()
	return haveErr == nil && wantErr == nil && have == want
}

// push uploads one image per architecture under one tag, and returns a reference that pins them by digest.
func push(image, target string, archs []string) (string, error) {
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return "", fmt.Errorf("the registry must look like registry.example.com/team: %w", err)
	}
	var index v1.ImageIndex = empty.Index
	for _, arch := range archs {
		img, err := assemble(image, arch, ".build/release", gzipLayer)
		if err != nil {
			return "", fmt.Errorf("for %s: %w", arch, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        img,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return "", fmt.Errorf("pushing (credentials come from Docker's config.json): %w", err)
	}
	digest, err := index.Digest()
	return tag.String() + "@" + digest.String(), err
}
