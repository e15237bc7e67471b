// Package version names the release that a binary was built from.
package version

import "runtime/debug"

// release is set by -ldflags "-X ctrlmesh.dev/ctrlmesh/internal/version.release=v1.2.3".
var release string

// String returns the release, or failing that the module's version, or "dev".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
