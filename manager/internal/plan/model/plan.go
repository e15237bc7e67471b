package model

import (
	"time"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// Plan is the next ledger and what follows from it. Nothing in it may be acted on before the ledger is stored by
// compare-and-swap.
type Plan struct {
	Ledger *ledger.Ledger
	// Pods has the wanted state of each live meshed pod, by UID.
	Pods map[string]PodState
	// Seal lists, by UID, the departing pods whose last acknowledgement is to be sealed.
	Seal []string
	// Take and Release list the operators' original locks. Take includes those that are held already.
	Take, Release []LockHold
	// Clear names the expired shard locks to leave blank, so that a new pod need not time their expiry again.
	Clear []string
	// Scale lists the old ReplicaSets to scale up.
	Scale []Scale
	// Undo lists the workloads to put back to an earlier revision.
	Undo []Undo
	// Queries are for Prometheus.
	Queries []string
	// Statuses is keyed by ShardingConfig. Finalized names the deleted ones that have nothing left to undo.
	Statuses  map[string]v1alpha1.ShardingConfigStatus
	Finalized []string
	Events    []Event
	// RecheckAfter is when to plan again even if nothing changes, unless AtRest says that nothing is being waited for.
	// Either way, a shard lock that expires is a change.
	RecheckAfter time.Duration
	AtRest       bool
	// AwaitsReports means that a rollout is judging pods, or that one has yet to reach a serving pod, so that a new report is a change too.
	AwaitsReports bool
	// Operators are what the statuses were made from.
	Operators []*Operator
}

// Removal says whether and how a pod is to be removed.
type Removal int

// The removals. Evict uses the Eviction API, so that the apiserver checks the pod's PodDisruptionBudget once more.
const (
	Keep Removal = iota
	Evict
	Delete
)

// PodState is what the manager keeps on a pod.
type PodState struct {
	Shard    string
	GateOpen bool
	// DeletionCost steers a ReplicaSet's scale-down; it is set for pods with a config.
	DeletionCost *int
	Removal      Removal
}

// LockHold is an operator's original lock, which the manager holds so that no pod can lead outside the mesh.
type LockHold struct {
	Lock   election.Lock
	Config string
	// Holder is the name to hold it under.
	Holder string
}

// Scale sets the replicas of one of a Deployment's ReplicaSets.
type Scale struct {
	Workload, Revision string
	Replicas           int
}

// Undo gives a workload the template of revision To, if its newest is still From.
type Undo struct{ Workload, From, To string }

// Event is worth telling the owner of a ShardingConfig.
type Event struct {
	Config, Reason, Message string
	Warning                 bool
}

// Problem is why a condition is false, in words that a person can act on.
type Problem struct{ Reason, Message string }
