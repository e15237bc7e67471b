package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

func init() { register(&ShardingConfig{}, &ShardingConfigList{}) }

// ShardingConfig splits an operator's work among its pods.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=shardcfg,categories=ctrlmesh
// +kubebuilder:printcolumn:name="Shards",type=string,JSONPath=`.status.served`,description="Shards that are served, of all"
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Rollout",type=string,JSONPath=`.status.rollout.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="metadata.name must be at most 63 characters"
type ShardingConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ShardingConfigSpec `json:"spec"`
	// +optional
	Status ShardingConfigStatus `json:"status,omitzero"`
}

// ShardingConfigList is a list of ShardingConfigs.
//
// +kubebuilder:object:root=true
type ShardingConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ShardingConfig `json:"items"`
}

// ShardingConfigSpec says which operator is sharded, and how.
//
// +kubebuilder:validation:XValidation:rule="(has(self.root.shards) ? self.root.shards : 1) + (has(self.root.canary) ? 1 : 0) + (has(self.limits) ? self.limits.size() : 0) + (has(self.serving) && (!has(self.serving.pods) || self.serving.pods > 0) ? 1 : 0) <= 64",message="at most 64 shards in all: root.shards, the canary, limits and serving",fieldPath=".root.shards"
// +kubebuilder:validation:XValidation:rule="!has(self.rollout) || self.rollout.shards.all(s, s == '*' || s == 'serving' || (s == 'canary' && has(self.root.canary)) || (s.matches('^(0|[1-9][0-9]?)$') && (!has(self.root.shards) || int(s) < self.root.shards)) || (has(self.limits) && self.limits.exists(l, l.name == s)))",message="names a shard that this config does not have",fieldPath=".rollout.shards"
// +kubebuilder:validation:XValidation:rule="!has(self.serving) || (has(self.serving.pods) && self.serving.pods == 0) || self.leaderElection.type != 'None'",message="needs leader election, since only a lock keeps a serving pod's controllers idle",fieldPath=".serving"
// +kubebuilder:validation:XValidation:rule="!has(self.serving) || (has(self.serving.pods) && self.serving.pods == 0) || !has(self.limits) || !self.limits.exists(l, l.name == 'serving')",message="the serving pods need the shard name serving: rename that entry of limits",fieldPath=".limits"
type ShardingConfigSpec struct {
	// Selector picks the operator's pods in this namespace. It cannot be changed, and a pod has one config at most.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && self.matchLabels.size() > 0) || (has(self.matchExpressions) && self.matchExpressions.size() > 0)",message="must not be empty"
	Selector metav1.LabelSelector `json:"selector"`

	// LeaderElection names the lock that the operator uses. Each shard gets one of its own.
	LeaderElection LeaderElection `json:"leaderElection"`

	// Resources lists what is sharded. Everything else passes through.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	Resources []ShardedResources `json:"resources"`

	// Root spreads everything that no dedicated shard takes.
	Root Root `json:"root"`

	// Limits are dedicated shards. The first match wins, ahead of the canary and the root shards.
	// +optional
	// +kubebuilder:validation:MaxItems=63
	// +listType=map
	// +listMapKey=name
	Limits []DedicatedShard `json:"limits,omitempty"`

	// Serving is for an operator that answers webhooks or other calls from its cache.
	// +optional
	Serving *Serving `json:"serving,omitempty"`

	// HandoverPolicy says whether a pod whose share changes is replaced, or lists again and sees what it loses as deleted.
	// +optional
	// +kubebuilder:default=Restart
	HandoverPolicy HandoverPolicy `json:"handoverPolicy,omitempty"`

	// LabelPolicy says whether sharded objects get a slot label, by which the apiserver can filter objects that are
	// sharded by name. Operators that copy labels to their children can be harmed by it.
	// +optional
	// +kubebuilder:default=None
	LabelPolicy LabelPolicy `json:"labelPolicy,omitempty"`

	// Rollout makes a changed pod template reach only the listed shards, one at a time.
	// +optional
	Rollout *Rollout `json:"rollout,omitempty"`
}

// LockType is the kind of object that the operator elects its leader with.
// +kubebuilder:validation:Enum=Lease;ConfigMap;None
type LockType string

// The lock types.
const (
	LockLease     LockType = "Lease"
	LockConfigMap LockType = "ConfigMap"
	LockNone      LockType = "None"
)

// LeaderElection names the operator's lock.
//
// +kubebuilder:validation:XValidation:rule="self.type == 'None' || has(self.name)",message="is required unless type is None",fieldPath=".name"
// +kubebuilder:validation:XValidation:rule="self.type != 'None' || (!has(self.name) && !has(self.__namespace__))",message="type None takes no name and no namespace"
type LeaderElection struct {
	// Type is the kind of object that the operator elects with, or None if it has no election.
	Type LockType `json:"type"`
	// Name is the lock's, as the operator names it. No two configs may name the same lock.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name,omitempty"`
	// Namespace defaults to that of the ShardingConfig.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`
}

// ShardBy is the part of an object's identity that decides its owner.
// +kubebuilder:validation:Enum=Namespace;Name;Key
type ShardBy string

// The values of ShardBy.
const (
	ShardByNamespace ShardBy = "Namespace"
	ShardByName      ShardBy = "Name"
	ShardByKey       ShardBy = "Key"
)

// ShardKey says where an object's key is. The key is hashed as a name is, so that a child lands with the parent that it names.
//
// +kubebuilder:validation:XValidation:rule="[has(self.owner), has(self.label), has(self.annotation)].filter(set, set).size() == 1",message="needs exactly one of owner, label and annotation"
type ShardKey struct {
	// Owner is a kind, such as Job. The key is the name in the object's owner reference of that kind.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Owner string `json:"owner,omitempty"`
	// Label names the label whose value is the key.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	Label string `json:"label,omitempty"`
	// Annotation names the annotation whose value is the key.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	Annotation string `json:"annotation,omitempty"`
	// Missing says what becomes of an object without the key. A new key must have it, since neither value suits every operator.
	// +optional
	Missing MissingKey `json:"missing,omitempty"`
}

// MissingKey is Name (the object goes by its own name) or Shared (every shard reads and writes it).
// +kubebuilder:validation:Enum=Name;Shared
type MissingKey string

// The values of MissingKey.
const (
	MissingByName MissingKey = "Name"
	MissingShared MissingKey = "Shared"
)

// KeyPattern is an object's name or key, in which * stands for any run of characters.
// +kubebuilder:validation:MinLength=1
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^\S+$`
type KeyPattern string

// ReadScope is what a shard sees in lists and watches.
// +kubebuilder:validation:Enum=Own;All
type ReadScope string

// The values of ReadScope.
const (
	ReadOwn ReadScope = "Own"
	ReadAll ReadScope = "All"
)

// WriteScope says who may write: the owner, shard "0", or any shard.
// +kubebuilder:validation:Enum=Own;Primary;Any
type WriteScope string

// The values of WriteScope.
const (
	WriteOwn     WriteScope = "Own"
	WritePrimary WriteScope = "Primary"
	WriteAny     WriteScope = "Any"
)

// NamespacePattern is a namespace's name, in which * stands for any run of characters.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$`
type NamespacePattern string

// ShardedResources selects resources and says how they are split. For a resource listed twice, the first entry counts.
//
// +kubebuilder:validation:XValidation:rule="!has(self.write) || self.write != 'Primary' || (has(self.read) && self.read == 'All')",message="write: Primary needs read: All, or shard 0 would not see all that it must write",fieldPath=".read"
// +kubebuilder:validation:XValidation:rule="has(self.key) == (has(self.shardBy) && self.shardBy == 'Key')",message="key and shardBy: Key go together",fieldPath=".key"
type ShardedResources struct {
	// APIGroups are group names without a version; "" is the core group.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$')",message="must be one group's name in lower case, such as apps, with no version and no wildcard"
	// +listType=set
	APIGroups []string `json:"apiGroups"`
	// Resources are plural names in lower case. Subresources go with their object. For a resource listed twice, the first entry counts.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",message="must be one resource's plural name in lower case, such as pods, with no subresource and no wildcard"
	// +listType=set
	Resources []string `json:"resources"`
	// ShardBy is what is hashed. With Namespace, cluster-scoped objects go by name, and a Namespace goes with its contents.
	// +optional
	// +kubebuilder:default=Namespace
	ShardBy ShardBy `json:"shardBy,omitempty"`
	// Key goes with shardBy: Key.
	// +optional
	Key *ShardKey `json:"key,omitempty"`
	// Read is All for what every shard needs in its cache.
	// +optional
	// +kubebuilder:default=Own
	Read ReadScope `json:"read,omitempty"`
	// Write says who may write: the owner, shard "0" alone (which needs read: All), or any shard.
	// +optional
	// +kubebuilder:default=Own
	Write WriteScope `json:"write,omitempty"`
	// SharedNamespaces are where every shard reads and writes these resources.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +listType=set
	SharedNamespaces []NamespacePattern `json:"sharedNamespaces,omitempty"`
}

// Root is the shards that share the hash slots evenly, and their canary.
//
// +kubebuilder:validation:XValidation:rule="has(self.shards) != has(self.podsPerShard)",message="needs exactly one of shards and podsPerShard"
type Root struct {
	// Shards is how many there are. They are named "0", "1" and so on.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	Shards int32 `json:"shards,omitempty"`
	// PodsPerShard makes their number follow the workload's replicas instead.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	PodsPerShard int32 `json:"podsPerShard,omitempty"`
	// Canary adds a shard named "canary".
	// +optional
	Canary *Canary `json:"canary,omitempty"`
}

// Canary is a shard for trying a new version: some namespaces, plus a share of the rest.
type Canary struct {
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	Namespaces []NamespacePattern `json:"namespaces,omitempty"`
	// NamespaceSelector adds the namespaces whose labels it matches.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// Keys adds, in any namespace, the objects whose name or key matches, of the resources that are sharded by one.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	Keys []KeyPattern `json:"keys,omitempty"`
	// Percent is the canary's share of everything else. Raising it only adds to the canary.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Percent int32 `json:"percent,omitempty"`
	// PodSelector reserves the pods that it matches for this shard.
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`
}

// DedicatedShard serves some namespaces or keys, and nothing else.
//
// +kubebuilder:validation:XValidation:rule="has(self.namespaces) || has(self.keys) || has(self.namespaceSelector)",message="needs one of namespaces, keys and namespaceSelector"
type DedicatedShard struct {
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self != 'canary' && !self.matches('^[0-9]+$')",message="clashes with a built-in shard name: numbers and canary are taken"
	Name string `json:"name"`
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	Namespaces []NamespacePattern `json:"namespaces,omitempty"`
	// NamespaceSelector adds the namespaces whose labels it matches.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// Keys adds, in any namespace, the objects whose name or key matches, of the resources that are sharded by one.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	Keys []KeyPattern `json:"keys,omitempty"`
	// PodSelector reserves the pods that it matches for this shard.
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`
}

// HandoverPolicy is Restart (replace the pod, so that no object seems deleted) or Live (make it list again).
// +kubebuilder:validation:Enum=Restart;Live
type HandoverPolicy string

// The handover policies.
const (
	HandoverRestart HandoverPolicy = "Restart"
	HandoverLive    HandoverPolicy = "Live"
)

// LabelPolicy is Managed (stamp and repair slot labels) or None (touch no object).
// +kubebuilder:validation:Enum=Managed;None
type LabelPolicy string

// The label policies.
const (
	LabelsManaged LabelPolicy = "Managed"
	LabelsNone    LabelPolicy = "None"
)
