package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Condition types.
const (
	// ConditionReady is true when the current generation is in force everywhere.
	ConditionReady = "Ready"
	// ConditionWorking is false while the fence refuses writes that no handover explains, shards fight or answer a webhook, or the
	// operator passes its egress variables on.
	ConditionWorking = "Working"
	// ConditionLabelled is true when a ShardingConfig's objects carry their slot labels.
	ConditionLabelled = "Labelled"
	// ConditionWorkloadSupported is false when a workload's strategy would deadlock its next update.
	ConditionWorkloadSupported = "WorkloadSupported"
	// ConditionRolloutSupported is false when a workload's strategy does not let the mesh pace a rollout.
	ConditionRolloutSupported = "RolloutSupported"
)

// ShardingConfigStatus is what the manager last saw.
type ShardingConfigStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Served counts the shards that have a working leader, as in "2/3".
	// +optional
	Served string `json:"served,omitempty"`
	// Pods counts the pods that belong to a shard.
	// +optional
	Pods int32 `json:"pods"`
	// +optional
	// +listType=atomic
	Shards []ShardStatus `json:"shards,omitempty"`
	// +optional
	Serving *ServingStatus `json:"serving,omitempty"`
	// UnlistedLocks are locks that the operator uses but spec.leaderElection does not name.
	// +optional
	// +listType=atomic
	UnlistedLocks []string `json:"unlistedLocks,omitempty"`
	// UnlistedWrites are resources that the operator writes but spec.resources does not list. They are not fenced.
	// +optional
	// +listType=atomic
	UnlistedWrites []string `json:"unlistedWrites,omitempty"`
	// +optional
	Rollout *RolloutStatus `json:"rollout,omitempty"`
}

// ShardStatus describes one shard.
type ShardStatus struct {
	Name string `json:"name"`
	// +optional
	// +listType=atomic
	Pods []string `json:"pods,omitempty"`
	// Leader is the pod that may write for this shard.
	// +optional
	Leader string `json:"leader,omitempty"`
	// Revision is the hash of the leader's pod template.
	// +optional
	Revision string `json:"revision,omitempty"`
	// Slots is the shard's share of the 256 hash slots.
	// +optional
	Slots int32 `json:"slots"`
	// Namespaces are the patterns that the shard serves besides its slots.
	// +optional
	// +listType=atomic
	Namespaces []string `json:"namespaces,omitempty"`
	// Keys are the patterns on names and keys that the shard serves besides its slots.
	// +optional
	// +listType=atomic
	Keys []string `json:"keys,omitempty"`
	// Phase is the shard's place in the rollout.
	// +optional
	Phase ShardPhase `json:"phase,omitempty"`
	// Load is what the leader's sidecar measured over the last 30 s.
	// +optional
	Load *ShardLoad `json:"load,omitempty"`
}

// ShardLoad is a shard's work on the resources that have read: Own.
type ShardLoad struct {
	Objects         int64 `json:"objects"`
	EventsPerMinute int64 `json:"eventsPerMinute"`
	WritesPerMinute int64 `json:"writesPerMinute"`
	// Heaviest are the namespaces or keys with most of the shard's objects, events and writes of late.
	// +optional
	// +listType=atomic
	Heaviest []LoadShare `json:"heaviest,omitempty"`
}

// LoadShare is one namespace's or one key's part of a shard's load.
type LoadShare struct {
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Key is the name or key of objects that are sharded by one.
	// +optional
	Key     string `json:"key,omitempty"`
	Percent int32  `json:"percent"`
}

// ShardPhase is a shard's place in a rollout.
type ShardPhase string

// The shard phases.
const (
	ShardHeld     ShardPhase = "Held"    // not listed in spec.rollout.shards
	ShardPending  ShardPhase = "Pending" // listed, and waiting for its turn
	ShardUpdating ShardPhase = "Updating"
	ShardSoaking  ShardPhase = "Soaking"
	ShardHalted   ShardPhase = "Halted"
	ShardUpdated  ShardPhase = "Updated"
)

// RolloutPhase sums up a rollout.
type RolloutPhase string

// The rollout phases.
const (
	RolloutComplete    RolloutPhase = "Complete"
	RolloutHeld        RolloutPhase = "Held" // every listed shard is updated, and others remain
	RolloutProgressing RolloutPhase = "Progressing"
	RolloutPaused      RolloutPhase = "Paused"
	RolloutHalted      RolloutPhase = "Halted"
)

// RolloutStatus describes the rollout. With several workloads, it describes the one that most needs attention.
type RolloutStatus struct {
	Phase RolloutPhase `json:"phase"`
	// Revision is the hash of the newest pod template.
	// +optional
	Revision string `json:"revision,omitempty"`
	// StartedAt is when the manager first saw it.
	// +optional
	StartedAt metav1.Time `json:"startedAt,omitzero"`
	// +optional
	Message string `json:"message,omitempty"`
	// WaitingFor is the sample that the shard in turn lacks although its soak is over. A promotion goes on without it.
	// +optional
	WaitingFor string `json:"waitingFor,omitempty"`
	// Failure is that of the newest revision, or of the one that was undone last.
	// +optional
	Failure *RolloutFailure `json:"failure,omitempty"`
}
