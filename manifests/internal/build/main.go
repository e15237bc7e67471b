// Command build writes install.yaml and the chart's shared templates from the kustomize base.
// Run it from the repository's root.
package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

const header = "# Generated from the kustomize base in manifests/ by `make generate`. Do not edit.\n"

func main() {
	if err := build(); err != nil {
		fmt.Fprintln(os.Stderr, "build the manifests:", err)
		os.Exit(1)
	}
}

func build() error {
	objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "manifests")
	if err != nil {
		return err
	}
	install, err := objects.AsYaml()
	if err != nil {
		return err
	}
	if err := write("manifests/install.yaml", install); err != nil {
		return err
	}

	// Helm templates cannot read outside their chart, so the chart gets copies of what has no values.
	var crds [][]byte
	for _, object := range objects.Resources() {
		if object.GetKind() != "CustomResourceDefinition" {
			continue
		}
		crd, err := object.AsYAML()
		if err != nil {
			return err
		}
		crds = append(crds, crd)
	}
	if err := write("charts/ctrlmesh/base/crds.yaml", bytes.Join(crds, []byte("---\n"))); err != nil {
		return err
	}
	for _, name := range []string{"rbac.yaml", "webhooks.yaml"} {
		content, err := os.ReadFile(filepath.Join("manifests", name))
		if err != nil {
			return err
		}
		if err := write(filepath.Join("charts/ctrlmesh/base", name), content); err != nil {
			return err
		}
	}
	return nil
}

func write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte(header), content...), 0o644)
}
