// Package manager runs the mesh's reconcilers.
package manager

import (
	"fmt"
	"maps"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
	"ctrlmesh.dev/ctrlmesh/manager/internal/enroll"
	"ctrlmesh.dev/ctrlmesh/manager/internal/exempt"
	"ctrlmesh.dev/ctrlmesh/manager/internal/prometheus"
	"ctrlmesh.dev/ctrlmesh/manager/internal/sharding"
	"ctrlmesh.dev/ctrlmesh/manager/internal/traffic"
)

// Settings are the mesh's own options.
type Settings struct {
	// Namespace is the mesh's own.
	Namespace string
	// Prometheus is where the queries of rollout checks go.
	Prometheus prometheus.Options
}

// New makes a manager with the reconcilers added, and starts nothing. It sets the scheme and the cache in options.
func New(config *rest.Config, options manager.Options, settings Settings) (manager.Manager, error) {
	queries, err := prometheus.New(settings.Prometheus)
	if err != nil {
		return nil, err
	}
	options.Scheme = runtime.NewScheme()
	if err := (&runtime.SchemeBuilder{clientgoscheme.AddToScheme, v1alpha1.AddToScheme}).AddToScheme(options.Scheme); err != nil {
		return nil, err
	}
	managed, err := labels.Parse(podspec.ManagedLabel)
	if err != nil {
		return nil, err
	}
	options.Cache = cache.Options{DefaultTransform: trim, ByObject: map[client.Object]cache.ByObject{
		&corev1.Pod{}:           {Label: labels.SelectorFromSet(labels.Set{podspec.MeshedLabel: "true"})},
		&corev1.ConfigMap{}:     {Label: managed},
		&coordinationv1.Lease{}: {Label: managed},
		&rbacv1.Role{}:          {Label: managed},
		&rbacv1.RoleBinding{}:   {Label: managed},
	}}
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, fmt.Errorf("make the manager: %w", err)
	}

	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	resources := &apiresources.Cache{Client: discoveryClient}
	labeller, err := backfill.Setup(mgr, resources)
	if err != nil {
		return nil, fmt.Errorf("set up slot labels: %w", err)
	}
	if err := sharding.Setup(mgr, labeller, resources, queries); err != nil {
		return nil, fmt.Errorf("set up sharding: %w", err)
	}
	if err := traffic.Setup(mgr); err != nil {
		return nil, fmt.Errorf("set up circuit breakers and faults: %w", err)
	}
	if err := enroll.Setup(mgr); err != nil {
		return nil, fmt.Errorf("set up enrolment: %w", err)
	}
	if err := exempt.Setup(mgr, settings.Namespace); err != nil {
		return nil, fmt.Errorf("set up the exemption of pods that the manager needs: %w", err)
	}
	return mgr, nil
}

// trim keeps the cache small. Annotations cannot be selected on, so every Deployment and StatefulSet of the cluster is
// in it, as is every CRD; of those it keeps the name and the mesh's own annotations.
func trim(item any) (any, error) {
	if workload, ok := item.(*metav1.PartialObjectMetadata); ok && (workload.Namespace != "" || strings.Contains(workload.Name, ".")) { // No Namespace has a dot.
		annotations := map[string]string{}
		maps.Copy(annotations, workload.Annotations)
		maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/") })
		workload.Labels, workload.OwnerReferences, workload.Annotations = nil, nil, nil
		if len(annotations) > 0 {
			workload.Annotations = annotations
		}
	}
	return cache.TransformStripManagedFields()(item)
}
