package shardspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// CoordinatedElection says why an operator that creates LeaseCandidates cannot be sharded, and what to do.
const CoordinatedElection = "it uses coordinated leader election (LeaseCandidate), in which the control plane picks one leader for " +
	"the operator's own Lease and none for a shard. Switch it to ordinary leader election"

// LockProblem says why a config may not name a lock, or returns "".
func LockProblem(lock election.Lock) string {
	switch problems := validation.IsDNS1123Subdomain(lock.Name); {
	case lock.Kind == election.None:
		return ""
	case len(problems) > 0:
		return fmt.Sprintf("no %s can have the name %q: %s", lock.Kind, lock.Name, problems[0])
	case ledger.IsMeshName(lock.Name):
		return fmt.Sprintf("%q is a name of the mesh's own: write the name of the lock as the operator has it", lock.Name)
	}
	return ""
}

// Invalid says why the manager cannot act on a config that admission has let through, as the reason and message of a
// condition. The reason is "" if it can.
func Invalid(config *v1alpha1.ShardingConfig) (reason, message string) {
	for _, s := range Selectors(&config.Spec) {
		if _, err := metav1.LabelSelectorAsSelector(s.Selector); err != nil {
			return "InvalidSelector", fmt.Sprintf("%s: %v", s.Path, err)
		}
	}
	if problem := LockProblem(LockOf(config)); problem != "" {
		return "InvalidLock", "spec.leaderElection.name: " + problem
	}
	return "", ""
}

// Missing has a sentence on each listed resource that the cluster does not serve.
func Missing(spec *v1alpha1.ShardingConfigSpec, catalog apiresources.Catalog) (sentences []string) {
	for i, entry := range spec.Resources {
		for _, name := range entry.Resources {
			if !catalog.HasAny(entry.APIGroups, name) {
				advice, _ := catalog.Suggest(entry.APIGroups, name)
				sentences = append(sentences, fmt.Sprintf("spec.resources[%d]: the cluster has no resource %q in apiGroups %q; %s.",
					i, name, entry.APIGroups, cmp.Or(advice, "install its CRD, or take its plural name from `kubectl api-resources`")))
			}
		}
	}
	return sentences
}

// Warnings lists what is valid in a config, and has damaged the workloads of real operators.
func Warnings(spec *v1alpha1.ShardingConfigSpec, catalog apiresources.Catalog) (warnings []string) {
	var hidden, byName []string
	for _, r := range Resources(spec) {
		served, exists := catalog[r.GroupResource()]
		switch {
		case r.ReadAll && r.Write != "":
		case exists && !served.Namespaced && !r.ReadAll && !r.IsNamespaces():
			hidden = append(hidden, r.GroupResource().String())
		case r.ByName && !r.HasKeys() && exists && served.Namespaced:
			byName = append(byName, r.GroupResource().String())
		}
	}
	if len(hidden) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: cluster-scoped with read: Own, so each object is hidden from all shards but one. "+
			"If other objects refer to them, as to an issuer or a class, set read: All", strings.Join(hidden, ", ")))
	}
	if len(byName) > 1 {
		warnings = append(warnings, fmt.Sprintf("%s: each has shardBy: Name, so a child whose name differs from its parent's lands in another shard, "+
			"and the operator may make it again or be refused. Unless their names are equal, give the children shardBy: Key", strings.Join(byName, ", ")))
	}
	listsKeys := spec.Root.Canary != nil && len(spec.Root.Canary.Keys) > 0 || slices.ContainsFunc(spec.Limits, func(l v1alpha1.DedicatedShard) bool { return len(l.Keys) > 0 })
	if listsKeys && !slices.ContainsFunc(Resources(spec), func(r ownership.Resource) bool { return r.ByName }) {
		warnings = append(warnings, "keys match no namespaced object, since no resource has shardBy: Name or Key")
	}
	labelled, skipped := Labelled(spec)
	if len(labelled) > 0 {
		warnings = append(warnings, "labelPolicy: Managed writes a label to every sharded object. An operator that copies labels into a pod template "+
			"then restarts those pods, and one that copies them into a selector can no longer update that workload. None, the default, writes nothing")
	}
	if len(skipped) > 0 {
		warnings = append(warnings, SkippedLabels(skipped))
	}
	return warnings
}

// SkippedLabels words the second result of Labelled.
func SkippedLabels(skipped []string) string {
	return strings.Join(skipped, ", ") + " are left unlabelled, since the manager may not change what it could not grant; they are sharded all the same"
}
