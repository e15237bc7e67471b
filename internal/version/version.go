// Package version names the release that a binary was built from.
package version

import "runtime/debug"

// hack/release sets these, as with -ldflags "-X ctrlmesh.dev/ctrlmesh/internal/version.release=v1.2.3".
var release, managerImage, proxyImage string

// String returns the release, or failing that the version that Go derives from the commit, or "dev" for a build that
// knows of no commit.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

// Images returns those that were published with the release, or empty strings.
func Images() (manager, proxy string) { return managerImage, proxyImage }
