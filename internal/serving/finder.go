package serving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// defaultPort is what the apiserver calls if a reference to a Service names none.
const defaultPort = 443

// referrer is a kind whose objects can have the apiserver call a Service.
type referrer struct {
	kind schema.GroupVersionKind
	// called describes an object, and path leads to its reference.
	called string
	path   []string
}

var referrers = []referrer{
	{schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}, "the APIService ", []string{"spec", "service"}},
	{schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}, "the conversion webhook of ",
		[]string{"spec", "conversion", "webhook", "clientConfig", "service"}},
}

// call is a port of a Service that the apiserver calls.
type call struct {
	caller  string
	service client.ObjectKey
	port    int32
}

// Finder finds an operator's Exposures. CRDs are large, so it reads each version of one once, and keeps only its call.
type Finder struct {
	// API reads from the apiserver. Cache lists webhook configurations and metadata, and may be the same.
	API, Cache client.Reader

	mu    sync.Mutex
	calls map[version]call
}

type version struct {
	uid             types.UID
	resourceVersion string
}

// Find returns the ports of some pods, all of one namespace, that Services lead to.
func (f *Finder) Find(ctx context.Context, namespace string, pods ...corev1.Pod) (found Exposures, err error) {
	var services corev1.ServiceList
	if err := f.API.List(ctx, &services, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list Services: %w", err)
	}
	for i := range services.Items {
		for j := range pods {
			found = append(found, exposuresOf(&services.Items[i], &pods[j])...)
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	calls, err := f.allCalls(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the Services that the apiserver calls: %w", err)
	}
	for i, e := range found {
		if j := slices.IndexFunc(calls, func(c call) bool {
			return c.service == client.ObjectKey{Namespace: namespace, Name: e.Service} && c.port == e.servicePort
		}); j >= 0 {
			found[i].Caller = calls[j].caller
		}
	}
	slices.SortFunc(found, func(a, b Exposure) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.servicePort, b.servicePort), cmp.Compare(a.Port, b.Port))
	})
	return slices.Compact(found), nil
}

func (f *Finder) allCalls(ctx context.Context) ([]call, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	hooks, err := webhooks.List(ctx, f.Cache)
	current := map[version]call{}
	for _, r := range referrers {
		err = errors.Join(err, f.readAll(ctx, r, current))
	}
	f.calls = current
	calls := slices.Collect(maps.Values(current))
	for _, hook := range hooks {
		calls = append(calls, call{"the webhook " + hook.Name, hook.Service, hook.Port})
	}
	slices.SortFunc(calls, func(a, b call) int { return cmp.Compare(b.caller, a.caller) })
	return calls, err
}

func (f *Finder) readAll(ctx context.Context, r referrer, into map[version]call) error {
	var all metav1.PartialObjectMetadataList
	all.SetGroupVersionKind(r.kind.GroupVersion().WithKind(r.kind.Kind + "List"))
	if err := f.Cache.List(ctx, &all); err != nil {
		return err
	}
	for _, meta := range all.Items {
		id := version{meta.UID, meta.ResourceVersion}
		if known, read := f.calls[id]; read {
			into[id] = known
			continue
		}
		var object unstructured.Unstructured
		object.SetGroupVersionKind(r.kind)
		if err := f.API.Get(ctx, client.ObjectKey{Name: meta.Name}, &object); client.IgnoreNotFound(err) != nil {
			return err
		}
		// The apiserver has checked the types.
		reference, _, _ := unstructured.NestedMap(object.Object, r.path...)
		namespace, _ := reference["namespace"].(string)
		name, _ := reference["name"].(string)
		port, _ := reference["port"].(int64)
		into[id] = call{r.called + meta.Name, client.ObjectKey{Namespace: namespace, Name: name}, cmp.Or(int32(port), defaultPort)}
	}
	return nil
}

// Unrelayed returns the exposures that a spec's shards would answer themselves, because the pod cannot have the iptables redirect.
func (f *Finder) Unrelayed(ctx context.Context, spec *v1alpha1.ShardingConfigSpec, namespace string, pod corev1.Pod) (Exposures, error) {
	home := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
	if err := f.API.Get(ctx, client.ObjectKey{Name: namespace}, home); err != nil {
		return nil, err
	}
	chosen, _, err := settings.Read(&pod.ObjectMeta)
	if iptables, refusal := chosen.UsesIPTables(&home.ObjectMeta); iptables || err != nil || refusal != nil {
		return nil, errors.Join(err, refusal)
	}
	exposures, err := f.Find(ctx, namespace, pod)
	if wanted := Wanted(spec, exposures.Called().Ports()); wanted != nil {
		return exposures.InShards(wanted.Ports), nil
	}
	return nil, err
}
