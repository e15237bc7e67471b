package plan

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// Snapshot is one namespace as the manager saw it. Everything in it but the ledger may be out of date, with one
// exception: a pod that the ledger names and Pods lacks must really be gone.
type Snapshot struct {
	Namespace string
	// Ledger is nil if the namespace has none. Make edits it in place.
	Ledger  *ledger.Ledger
	Configs []Config
	// Pods are the meshed pods, and the unmeshed ones that a config selects.
	Pods []Pod
	// Acks is keyed by pod UID, and Workloads as Pod.Workload is.
	Acks      map[string]*ledger.Ack
	Workloads map[string]*Workload
	// Holders has the holder of each original lock that a config or the ledger names; "" if it is free or missing.
	Holders map[election.Lock]string
}

// Config is a ShardingConfig and what discovery says of its resources.
type Config struct {
	*v1alpha1.ShardingConfig
	// Namespaced lacks the resources that do not exist.
	Namespaced map[schema.GroupResource]bool
}

// Pod is what planning needs of a pod.
type Pod struct {
	UID, Name string
	Labels    labels.Set
	Created   time.Time
	Meshed    bool
	// WantsConfig is the ShardingConfig that the pod asks to wait for.
	WantsConfig string
	// Workload is "Deployment/NAME", "StatefulSet/NAME" or "". Replaceable means that some controller owns the pod.
	Workload    string
	Revision    string
	Replaceable bool

	// DeletionTime is the end of a terminating pod's grace period. Finished means that no container will run again.
	DeletionTime time.Time
	Finished     bool
	// Running and ContainersReady speak of the operator's containers; Ready takes in the readiness gate and the node.
	Running, ContainersReady, Ready bool
	// RestartedAt is when one of them last exited, and Trouble is why one cannot start.
	RestartedAt time.Time
	Trouble     string
}

func (p *Pod) live() bool { return p != nil && p.DeletionTime.IsZero() && !p.Finished }

// Workload is a Deployment or a StatefulSet.
type Workload struct {
	Stateful bool
	Replicas int
	// Revision, Labels and Meshed describe the newest pod template.
	Revision string
	Labels   labels.Set
	Meshed   bool
	// OldReplicas and OldAvailable add up a Deployment's other ReplicaSets.
	OldReplicas, OldAvailable int
	// Unpaceable names the setting to change before the mesh can pace a rollout, if any.
	Unpaceable string
	// Impatient names the setting that makes Kubernetes report a held rollout as failed, if any.
	Impatient string
	// Surges means that an update waits for a new pod to be ready before it removes an old one.
	Surges bool
}
