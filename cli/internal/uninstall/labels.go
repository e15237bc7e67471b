package uninstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const (
	pageSize = 500
	// comebackTime is how long operators get to put a removed label back, before the command looks again.
	comebackTime = 2 * time.Second
)

var slotLabels = []string{ownership.NamespaceSlotLabel, ownership.NameSlotLabel}

// slotLabel is one label and value in one namespace.
type slotLabel struct{ namespace, key, value string }

// labelsInUse finds the slot labels that operators have copied into selectors and pod templates, and what uses each.
// Taking one from a pod would orphan it. Taking it from the parent would make the operator restart the pods, or fail for
// ever to change an immutable selector. So such a label stays on everything in its namespace that has it.
func (u *uninstaller) labelsInUse(ctx context.Context) (map[slotLabel][]string, error) {
	workloads, err := u.AllWorkloads(ctx)
	if err != nil {
		return nil, err
	}
	var sets appsv1.ReplicaSetList
	var services corev1.ServiceList
	if err := errors.Join(u.List(ctx, &sets), u.List(ctx, &services)); err != nil {
		return nil, err
	}
	users := map[slotLabel][]string{}
	add := func(kind string, object metav1.Object, labels map[string]string) {
		for _, key := range slotLabels {
			if value, ok := labels[key]; ok {
				label := slotLabel{object.GetNamespace(), key, value}
				users[label] = append(users[label], kind+" "+object.GetNamespace()+"/"+object.GetName())
			}
		}
	}
	// A workload's selector matches its template, so the template tells of both.
	for _, w := range workloads {
		add(w.Kind, w.Object, w.Template.Labels)
	}
	for _, set := range sets.Items {
		if set.Status.Replicas > 0 || metav1.GetControllerOf(&set) == nil {
			add("ReplicaSet", &set, set.Spec.Template.Labels)
		}
	}
	for _, service := range services.Items {
		add("Service", &service, service.Spec.Selector)
	}
	return users, nil
}

// planSlotLabels notes the labels that will stay.
func (u *uninstaller) planSlotLabels(ctx context.Context) error {
	users, err := u.labelsInUse(ctx)
	var notes []string
	for label, names := range users {
		notes = append(notes, fmt.Sprintf("The label %s=%s stays in the namespace %s, since pods are selected or made with it: %s.",
			label.key, label.value, label.namespace, session.FirstOf(names)))
	}
	slices.Sort(notes)
	u.report.Notes = append(u.report.Notes, notes...)
	return err
}

// stripSlotLabels looks at every resource, since labels outlast the config that asked for them and get copied.
func (u *uninstaller) stripSlotLabels(ctx context.Context) error {
	u.Say("Removing slot labels, at up to %d objects a second", session.RequestsPerSecond)
	lists, err := u.Clientset.Discovery().ServerPreferredResources()
	if discovery.IsGroupDiscoveryFailedError(err) {
		u.note("Some groups could not be searched for slot labels: %v.", err)
	} else if err != nil {
		return fmt.Errorf("discover the cluster's resources: %w", err)
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists))
	if err != nil {
		return err
	}
	search := labelSearch{}
	if search.client, err = metadata.NewForConfig(u.Config); err != nil {
		return err
	}
	if search.inUse, err = u.labelsInUse(ctx); err != nil {
		return err
	}

	stripped, objects := map[schema.GroupVersionResource]bool{}, map[types.UID]bool{}
	err = search.each(ctx, slices.Collect(maps.Keys(resources)), func(resource schema.GroupVersionResource, object *metav1.PartialObjectMetadata, key string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, key)
		_, err := search.client.Resource(resource).Namespace(object.Namespace).Patch(ctx, object.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err == nil {
			stripped[resource], objects[object.UID] = true, true
		}
		return client.IgnoreNotFound(err)
	})
	if u.report.Unlabelled = len(objects); err != nil || len(objects) == 0 {
		return err
	}

	time.Sleep(comebackTime)
	var back []string
	err = search.each(ctx, slices.Collect(maps.Keys(stripped)), func(resource schema.GroupVersionResource, object *metav1.PartialObjectMetadata, _ string) error {
		back = append(back, resource.GroupResource().String()+" "+strings.TrimPrefix(object.Namespace+"/"+object.Name, "/"))
		return nil
	})
	if len(back) > 0 {
		u.note("A slot label came back, from a controller or a manifest that has it, on: %s.", session.FirstOf(back))
	}
	return err
}

// labelSearch finds the slot labels that nothing uses.
type labelSearch struct {
	client metadata.Interface
	inUse  map[slotLabel][]string
}

type labelVisitor func(resource schema.GroupVersionResource, object *metav1.PartialObjectMetadata, key string) error

// each goes on after an error, and returns the first for each resource.
func (s labelSearch) each(ctx context.Context, resources []schema.GroupVersionResource, visit labelVisitor) error {
	var failures []string
	for _, resource := range resources {
		for _, key := range slotLabels {
			if err := s.eachWith(ctx, resource, key, visit); err != nil {
				failures = append(failures, fmt.Sprintf("%s: %v", resource.GroupResource(), err))
			}
		}
	}
	if ctx.Err() != nil || len(failures) == 0 {
		return ctx.Err()
	}
	slices.Sort(failures)
	return errors.New("some slot labels could not be removed:\n" + strings.Join(slices.Compact(failures), "\n"))
}

func (s labelSearch) eachWith(ctx context.Context, resource schema.GroupVersionResource, key string, visit labelVisitor) (first error) {
	for options := (metav1.ListOptions{LabelSelector: key, Limit: pageSize}); ; {
		page, err := s.client.Resource(resource).List(ctx, options)
		if apierrors.IsResourceExpired(err) && options.Continue != "" {
			options.Continue = ""
			continue
		}
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		for i := range page.Items {
			if object := &page.Items[i]; !s.used(slotLabel{object.Namespace, key, object.Labels[key]}) {
				first = cmp.Or(first, visit(resource, object, key))
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return first
		}
	}
}

// used takes a cluster-scoped object to be a possible parent in any namespace.
func (s labelSearch) used(label slotLabel) bool {
	if label.namespace != "" {
		return s.inUse[label] != nil
	}
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.inUse)), func(used slotLabel) bool { return used.key == label.key && used.value == label.value })
}
