// Package suggest drafts a ShardingConfig from what a copy of an operator does, and widens it until its preview is clean.
package suggest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
)

// seldomSharded are watched by many operators, and are usually no part of their work.
var seldomSharded = []string{"events", "events.events.k8s.io", "leases.coordination.k8s.io", "customresourcedefinitions.apiextensions.k8s.io"}

// Request says what to suggest for.
type Request struct {
	previewer.Operator
	Namespace string
	// Kind and Name are the workload's, and Selector picks its pods.
	Kind, Name string
	Selector   metav1.LabelSelector
	// Replicas are today's. Rolls says that the workload replaces its pods when its template changes.
	Replicas int32
	Rolls    bool
	// Owner names a controller that would undo edits of the workload, and OwnerAdvice says where they go instead.
	Owner, OwnerAdvice string

	Shards int32
	// SplitNamespaces asks for a config by name and key.
	SplitNamespaces bool
}

func (r *Request) sharded() bool { return r.Shards > 1 }

// Draft is a config, with the reason for each choice.
type Draft struct {
	Request
	// Filter is nil unless one is proposed. It hides so many objects.
	Filter  *v1alpha1.CacheFilter
	hidden  int
	lock    election.Lock
	entries []*entry
	// called are the operator's ports that the apiserver calls, and unrelayed those of them that no sidecar can pass on.
	called, unrelayed serving.Exposures
	// notes say what could not be seen.
	notes []string
}

// entry is one resource that the operator lists or watches in all namespaces.
type entry struct {
	name schema.GroupResource
	v1alpha1.ShardedResources
	why     string
	kind    string
	objects []metav1.ObjectMeta
	// writable and deletable say what the operator may do.
	namespaced, writable, deletable bool
}

// holdsData is true of Secrets and ConfigMaps, which operators consult as well as make.
func (e *entry) holdsData() bool {
	return e.name.Group == "" && (e.name.Resource == "secrets" || e.name.Resource == "configmaps")
}

// Config returns the draft as a ShardingConfig.
func (d *Draft) Config() *v1alpha1.ShardingConfig {
	config := &v1alpha1.ShardingConfig{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ShardingConfig"},
		ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: strings.TrimRight(fmt.Sprintf("%.63s", d.Name), "-.")},
		Spec: v1alpha1.ShardingConfigSpec{
			Selector:       d.Selector,
			LeaderElection: v1alpha1.LeaderElection{Type: v1alpha1.LockType(d.lock.Kind), Name: d.lock.Name, Namespace: d.lock.Namespace},
			Root:           v1alpha1.Root{Shards: d.Shards},
			Serving:        d.serving(),
		},
	}
	for _, e := range d.entries {
		config.Spec.Resources = append(config.Spec.Resources, e.ShardedResources)
	}
	return config
}

func newDraft(ctx context.Context, p *previewer.Previewer, request Request, control *previewer.Copy) (*Draft, error) {
	d := &Draft{Request: request, lock: election.Lock{Kind: election.None}}
	switch len(control.Held) {
	case 0:
	case 1:
		d.lock = control.Held[0]
	default:
		return nil, unshardable(fmt.Sprintf("it holds several locks, %s and %s, and a shard can stand in for only one", control.Held[0], control.Held[1]))
	}
	// What it writes is listed too, watched or not, so that it is fenced.
	touched := slices.DeleteFunc(slices.Clone(control.Reads), func(read preview.Read) bool { return read.Namespace != "" && !request.SplitNamespaces })
	if len(touched) == 0 {
		return nil, errNothingToSplit
	}
	if err := d.addEntries(ctx, p, control, touched); err != nil {
		return nil, err
	}
	if request.SplitNamespaces {
		if err := d.splitByKeys(); err != nil {
			return nil, err
		}
	}
	if !d.splitsAnything() {
		return nil, errNothingToSplit
	}
	return d, d.addServing(ctx, p)
}

// addEntries adds the resources that the operator reads, and those that it writes.
func (d *Draft) addEntries(ctx context.Context, p *previewer.Previewer, control *previewer.Copy, touched []preview.Read) error {
	for _, written := range control.Written {
		touched = append(touched, preview.Read{Resource: written.Resource, Namespace: d.Namespace})
	}
	for _, read := range touched {
		early := d.lock.Kind != election.None && slices.Contains(control.Written, preview.Written{Resource: read.Resource, Early: true})
		if d.entry(read.Resource) != nil || slices.Contains(seldomSharded, read.Resource) && !early && !makesChildren(control, read.Resource) {
			continue
		}
		e, err := d.draftEntry(ctx, p, schema.ParseGroupResource(read.Resource), read.Namespace)
		if err != nil {
			return err
		}
		if e != nil && early && !e.namespaced {
			e.Write, e.why = v1alpha1.WriteAny, "Every pod writes them when it starts, before it leads."
		}
		if e != nil {
			d.entries = append(d.entries, e)
		}
	}
	slices.SortFunc(d.entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.name.Group, b.name.Group), cmp.Compare(a.name.Resource, b.name.Resource))
	})
	return nil
}

// makesChildren reports whether the operator builds objects of a resource for an owner, as CloudNativePG does a Lease for each Cluster.
// Their events would have every shard reconcile that owner, and find it missing.
func makesChildren(control *previewer.Copy, resource string) bool {
	return slices.ContainsFunc(control.Findings, func(f preview.Finding) bool { return f.Resource == resource && f.Owner != nil })
}

// ownsWorkloads reports whether the operator watches or writes something that runs, and may change it.
func (d *Draft) ownsWorkloads() bool {
	return slices.ContainsFunc([]string{"deployments.apps", "statefulsets.apps", "daemonsets.apps", "pods"}, func(resource string) bool {
		e := d.entry(resource)
		return e != nil && (e.deletable || e.writable && resource != "pods")
	})
}

var errNothingToSplit = unshardable("it lists and watches no namespaced resource in all namespaces, so there is nothing to split by namespace; try --split-namespaces")

// draftEntry returns nil for a resource that is best left unlisted.
func (d *Draft) draftEntry(ctx context.Context, p *previewer.Previewer, name schema.GroupResource, namespace string) (*entry, error) {
	e := &entry{name: name, ShardedResources: v1alpha1.ShardedResources{APIGroups: []string{name.Group}, Resources: []string{name.Resource}}}
	e.kind, e.namespaced = p.Resources[name].Kind, p.Resources[name].Namespaced
	var err error
	e.writable, err = d.may(ctx, p, name, namespace, "create", "update", "patch", "delete", "update/status", "patch/status")
	if err == nil {
		e.deletable, err = d.may(ctx, p, name, namespace, "delete")
	}
	if err == nil {
		err = p.Each(ctx, name, func(object *unstructured.Unstructured) { e.objects = append(e.objects, keep(object)) })
	}
	switch {
	case err != nil || !e.namespaced && !e.writable:
		return nil, err
	case !e.namespaced:
		e.Read, e.Write = v1alpha1.ReadAll, v1alpha1.WritePrimary
		e.why = "Cluster-scoped, so objects of any shard may refer to them. Shard 0 writes them."
	case !preview.IsCustom(name.String()):
		e.SharedNamespaces = []v1alpha1.NamespacePattern{v1alpha1.NamespacePattern(d.Namespace)}
		e.why = "Every shard sees those in the operator's own namespace, where its settings, credentials and helpers are."
	case e.writable:
		e.why = "The operator watches and writes them."
	default:
		e.why = "The operator only reads them; each shard caches its own namespaces'."
	}
	return e, nil
}

// may reports whether RBAC lets the operator do any of some things in a namespace, or with "" in all. Each is a verb, or "verb/subresource".
func (d *Draft) may(ctx context.Context, p *previewer.Previewer, name schema.GroupResource, namespace string, actions ...string) (bool, error) {
	for _, action := range actions {
		verb, subresource, _ := strings.Cut(action, "/")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + d.Namespace + ":" + cmp.Or(d.Template.Spec.ServiceAccountName, "default"),
			Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + d.Namespace, "system:authenticated"},
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: name.Group, Resource: name.Resource, Subresource: subresource},
		}}
		if err := p.Create(ctx, review); err != nil {
			return false, fmt.Errorf("ask what the operator may write: %w", err)
		}
		if review.Status.Allowed {
			return true, nil
		}
	}
	return false, nil
}

func (d *Draft) entry(resource string) *entry {
	if i := slices.IndexFunc(d.entries, func(e *entry) bool { return e.name.String() == resource }); i >= 0 {
		return d.entries[i]
	}
	return nil
}

func (d *Draft) splitsAnything() bool {
	return slices.ContainsFunc(d.entries, func(e *entry) bool { return e.Read != v1alpha1.ReadAll })
}
