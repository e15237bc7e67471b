package ledger

import (
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// The names of what the manager makes in an operator's namespace.
const (
	// ConfigMapName is the ledger's ConfigMap, and ConfigMapKey the entry of its data that holds the JSON.
	ConfigMapName = "ctrlmesh-rules"
	ConfigMapKey  = "rules.json"

	ackLeasePrefix  = "ctrlmesh-pod-"
	shardLockPrefix = "ctrlmesh."
)

// ManagerLockName is the Lease by which the manager elects its own leader.
const ManagerLockName = "ctrlmesh-manager"

// IsMeshName reports whether the mesh uses a name for a Lease or ConfigMap of its own.
func IsMeshName(name string) bool {
	return name == ConfigMapName || name == NamespacesConfigMapName || name == ManagerLockName ||
		strings.HasPrefix(name, ackLeasePrefix) || strings.HasPrefix(name, shardLockPrefix) || strings.HasPrefix(name, rules.BudgetLeaseName(""))
}

// AckLeaseName names the Lease that a proxy acknowledges in. The manager creates it and lets the pod get and update it;
// until then the proxy gets 403 or 404 and tries again.
func AckLeaseName(podUID string) string { return ackLeasePrefix + podUID }

// PodOfAckLease undoes AckLeaseName.
func PodOfAckLease(name string) (podUID string, ok bool) {
	return strings.CutPrefix(name, ackLeasePrefix)
}

// ShardLockName names the lock that stands in for the operator's in one shard. It is of the same kind, and in the pod's
// namespace. The manager creates it, blank, and lets the pods get, list, watch, update and patch it.
func ShardLockName(config, shard string) string { return shardLockPrefix + config + "." + shard }
