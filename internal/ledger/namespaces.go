package ledger

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// NamespacesConfigMapName holds Namespaces. It is apart from the ledger because it changes with every new namespace.
	NamespacesConfigMapName = "ctrlmesh-namespaces"
	// maxNamespacesBytes leaves a proxy several times as many names as it can use.
	maxNamespacesBytes = 256 << 10

	resourcesKey = "resources"
	namesKey     = "namespaces"
)

// Namespaces lets proxies have the apiserver leave out other shards' namespaces, which they may not be allowed to list
// themselves. It has no bearing on ownership, so it may be stale, short or missing.
type Namespaces struct {
	// Resources are the sharded ones that are namespaced, as "deployments.apps".
	Resources []string
	// Names are those of the cluster's namespaces, the most worth leaving out first.
	Names []string
}

// Encode returns the ConfigMap's data, with as many names as fit.
func (n *Namespaces) Encode() map[string]string {
	names := strings.Join(n.Names, "\n")
	if len(names) > maxNamespacesBytes {
		names = names[:strings.LastIndexByte(names[:maxNamespacesBytes], '\n')]
	}
	return map[string]string{resourcesKey: strings.Join(n.Resources, "\n"), namesKey: names}
}

// DecodeNamespaces reads the ConfigMap's data. It drops what is not a namespace's name, since the names go into selectors.
func DecodeNamespaces(data map[string]string) *Namespaces {
	return &Namespaces{
		Resources: strings.Fields(data[resourcesKey]),
		Names:     slices.DeleteFunc(strings.Fields(data[namesKey]), func(name string) bool { return len(validation.IsDNS1123Label(name)) > 0 }),
	}
}
