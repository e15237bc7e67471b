// Package model is what the planner's packages share: the snapshot that goes in, the plan that comes out, and the
// namespace, operators and pods that they work on. It answers questions about those, and decides nothing.
package model

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
)

// Snapshot is one namespace as the manager saw it. Everything in it but the ledger may be out of date, with one
// exception: a pod that the ledger names and Pods lacks must really be gone.
type Snapshot struct {
	Namespace string
	// Ledger is nil if the namespace has none. Planning edits it in place.
	Ledger  *ledger.Ledger
	Configs []Config
	// Pods are the meshed pods, and the unmeshed ones that a config selects.
	Pods []PodInfo
	// Acks and Reports are keyed by pod UID, and Workloads as PodInfo.Workload is.
	Acks      map[string]*ledger.Ack
	Reports   map[string]ledger.Report
	Workloads map[string]*Workload
	// Holders has the holder of each original lock that a config or the ledger names; "" if it is free or missing.
	Holders map[election.Lock]string
	// ShardLocks is keyed by ledger.ShardLockName. It lacks the locks that the manager has not seen yet.
	ShardLocks map[string]ShardLock
	// Budgets are those that cover any of Pods.
	Budgets []Budget
	// OpenRules are the breakers' Trip rules that are open, or in Audit mode would be.
	OpenRules []OpenRule
	// Answers has what Prometheus last said to the queries of the previous plan.
	Answers map[string]Answer
}

// OpenRule is a breaker's rule that has opened.
type OpenRule struct {
	Breaker, BreakerUID, Rule string
	OpenedAt                  time.Time
}

// Answer is the result of a query.
type Answer struct {
	// At is when it was asked.
	At    time.Time
	Value float64
	// Problem says why there is no Value.
	Problem string
}

// Config is a ShardingConfig, and what the manager knows about the resources that it lists.
type Config struct {
	*v1alpha1.ShardingConfig
	Catalog apiresources.Catalog
	// Candidates means that the operator takes part in coordinated leader election for its lock.
	Candidates bool
	// Missing has a sentence on each resource that the cluster does not serve.
	Missing []string
	// SlotLabels has the label of each resource whose labels are fit to filter by.
	SlotLabels map[schema.GroupResource]string
	// Selected has, by shard, the namespaces that its namespaceSelector matches. SelectionError says why it is nil instead.
	Selected       map[string][]string
	SelectionError error
	// Exposures are the ports of its pods that Services lead to.
	Exposures serving.Exposures
}

// PodInfo is what planning needs of a Pod object.
type PodInfo struct {
	UID, Name string
	Labels    labels.Set
	Created   time.Time
	Meshed    bool
	// WantsConfig is the ShardingConfig that the pod asks to wait for.
	WantsConfig string
	// Workload is "Deployment/NAME", "StatefulSet/NAME" or "". Replaceable means that some controller owns the pod.
	Workload     string
	Revision     string
	Replaceable  bool
	DeletionCost int

	// DeletionTime is the end of a terminating pod's grace period. Finished means that no container will run again.
	DeletionTime time.Time
	Finished     bool
	// Started means that the pod is in the phase Running, as one in a crash loop is too.
	Started bool
	// Running and ContainersReady speak of the operator's containers; Ready takes in the readiness gate and the node.
	Running, ContainersReady, Ready bool
	// MayBypass means that nothing forces the operator's calls through its proxy.
	MayBypass bool
	// ServingPorts are redirected to the pod's sidecar, which then has a RelayAddress.
	ServingPorts podspec.PortList
	RelayAddress string
	// GateOpen is the state of the mesh's readiness gate.
	GateOpen bool
	// RestartedAt is when a container last exited. ExitsOften means that it had exited before, and ran only briefly.
	RestartedAt time.Time
	ExitsOften  bool
	// Trouble is why a container cannot start.
	Trouble string
}

// Live reports whether the pod exists and is neither terminating nor finished.
func (p *PodInfo) Live() bool { return p != nil && p.DeletionTime.IsZero() && !p.Finished }

// NodeLost reports whether Kubernetes has marked the pod unready over the kubelet's head.
func (p *PodInfo) NodeLost() bool { return p.ContainersReady && p.GateOpen && !p.Ready }

// Workload is a Deployment or a StatefulSet.
type Workload struct {
	Stateful bool
	Replicas int
	// Revision, Labels and Meshed describe the newest pod template.
	Revision string
	Labels   labels.Set
	Meshed   bool
	// NewSet is a Deployment's ReplicaSet of that revision, and OldSets has the others, by revision.
	NewSet  ReplicaSet
	OldSets map[string]ReplicaSet
	// Paused is a Deployment's spec.paused.
	Paused bool
	// StrategyFix names the setting to change before the mesh can pace a rollout, if any.
	StrategyFix string
	// DeadlineFix names the setting that makes Kubernetes report a held rollout as failed, if any.
	DeadlineFix string
	// Surges means that an update waits for a new pod to be ready before it removes an old one.
	Surges bool
}

// ReplicaSet has a ReplicaSet's spec.replicas and status.availableReplicas.
type ReplicaSet struct{ Replicas, Available int }

// Old adds up OldSets.
func (w *Workload) Old() (sum ReplicaSet) {
	for _, set := range w.OldSets {
		sum.Replicas += set.Replicas
		sum.Available += set.Available
	}
	return sum
}

// ShardLock is what the manager sees of a shard's lock.
type ShardLock struct {
	// Held means that the record names a holder.
	Held bool
	// Expires is when the record runs out unless it is renewed, by the manager's clock.
	Expires time.Time
}

// BudgetKind is the kind of object that a Budget comes from.
type BudgetKind string

// A PodDisruptionBudget says how many pods must stay ready. A Service should keep one.
const (
	PodDisruptionBudget BudgetKind = "PodDisruptionBudget"
	Service             BudgetKind = "Service"
)

// Budget limits how many pods the manager replaces at a time.
type Budget struct {
	Kind BudgetKind
	Name string
	// Ready says, by UID, whether each pod that the object selects is ready and not terminating.
	Ready    map[string]bool
	MinReady int
}

func (b *Budget) String() string { return string(b.Kind) + " " + b.Name }
