// Package manifests holds the mesh's kustomize base, and embeds the manifest built from it.
package manifests

import _ "embed"

// Install is install.yaml: every object of the mesh, in an order in which they can be applied.
//
//go:embed install.yaml
var Install []byte
