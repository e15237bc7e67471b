// Package podspec holds the names, ports and paths that the components agree on.
package podspec

// What users put on a pod template, or on a Deployment or StatefulSet.
const (
	Inject         = "ctrlmesh.dev/inject"
	Redirect       = "ctrlmesh.dev/redirect"
	ShardingConfig = "ctrlmesh.dev/sharding-config"
	Egress         = "ctrlmesh.dev/egress"
	ProxyCPU       = "ctrlmesh.dev/proxy-cpu"
	ProxyMemory    = "ctrlmesh.dev/proxy-memory"
)

// What the mesh puts on a pod.
const (
	// MeshedLabel is "true" on every injected pod. The manager caches only these.
	MeshedLabel = "ctrlmesh.dev/meshed"
	// ShardLabel names the pod's shard.
	ShardLabel = "ctrlmesh.dev/shard"
	// OriginalResources is an annotation with the pod-level resources from before the sidecar's were added.
	OriginalResources = "ctrlmesh.dev/original-resources"
	// ReadinessGate is on every injected pod. The manager opens it at once, unless a rollout holds the pod back.
	ReadinessGate = "ctrlmesh.dev/admitted"
)

// ManagedLabel is on every object that the manager makes in an operator's namespace; its value says what the object
// is. The manager caches only the ConfigMaps, Leases, Roles and RoleBindings that have it.
const ManagedLabel = "ctrlmesh.dev/managed"

// Finalizer keeps a ShardingConfig until its shards have stopped writing and the operator's lock is released.
const Finalizer = "ctrlmesh.dev/sharding"
