package session

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Workload is what the kinds that make pods have in common. Its template points into its object.
type Workload struct {
	Kind     string
	Object   client.Object
	Template *corev1.PodTemplateSpec
	Selector *metav1.LabelSelector
	Replicas int32
	// Claims are volumes that its controller adds to each pod.
	Claims []corev1.PersistentVolumeClaim
	// Rolls says that its controller replaces every pod when the template changes.
	Rolls bool
	// Unobserved says that its controller has not seen the latest spec; Outdated, that some pod has an older template.
	Unobserved, Outdated bool
}

func (w Workload) String() string {
	return w.Kind + " " + w.Object.GetNamespace() + "/" + w.Object.GetName()
}

// Marked reports whether the workload asks for the mesh.
func (w Workload) Marked() bool {
	for _, keys := range []map[string]string{w.Template.Annotations, w.Template.Labels, w.Object.GetAnnotations()} {
		if value, ok := keys[podspec.Inject]; ok {
			on, _ := podspec.ParseSwitch(podspec.Inject, value) // a value that cannot be read meshes nothing
			return on
		}
	}
	return false
}

// Owner names the controller that keeps the workload as it wants it, if there is one, and says where the mesh's settings go then.
func (w Workload) Owner() (name, where string) {
	for _, owner := range w.Object.GetOwnerReferences() {
		switch name = owner.Kind + " " + owner.Name; {
		case owner.Kind == "ClusterServiceVersion":
			return "OLM's " + name, "put " + podspec.Inject + `: "true" in the Subscription's spec.config.annotations; ` +
				"replicas and strategy come from the ClusterServiceVersion, and an upgrade resets them"
		case ptr.Deref(owner.Controller, false):
			return "the " + name, "set the pod annotation " + podspec.Inject + `: "true", the replicas and the strategy through that object`
		}
	}
	if name := w.Object.GetLabels()["olm.operatorframework.io/owner-name"]; name != "" {
		return "OLM's ClusterExtension " + name, "put " + podspec.Inject + `: "true" in its spec.config.inline.deploymentConfig.annotations`
	}
	return "", ""
}

func (w Workload) Owns(pod *corev1.Pod) bool {
	return pod.Namespace == w.Object.GetNamespace() && Selects(w.Selector, pod.Labels)
}

func AsWorkload(object client.Object) Workload {
	w := Workload{Object: object}
	switch o := object.(type) {
	case *appsv1.Deployment:
		w.Kind, w.Template, w.Selector, w.Replicas = "Deployment", &o.Spec.Template, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1)
		w.Rolls = !o.Spec.Paused
		w.Unobserved, w.Outdated = o.Status.ObservedGeneration < o.Generation, o.Status.UpdatedReplicas < o.Status.Replicas
	case *appsv1.StatefulSet:
		w.Kind, w.Template, w.Selector, w.Replicas = "StatefulSet", &o.Spec.Template, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1)
		w.Claims = o.Spec.VolumeClaimTemplates
		strategy := o.Spec.UpdateStrategy
		w.Rolls = strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType &&
			(strategy.RollingUpdate == nil || ptr.Deref(strategy.RollingUpdate.Partition, 0) == 0)
		w.Unobserved, w.Outdated = o.Status.ObservedGeneration < o.Generation, o.Status.UpdatedReplicas < o.Status.Replicas
	case *appsv1.DaemonSet:
		w.Kind, w.Template, w.Selector, w.Replicas = "DaemonSet", &o.Spec.Template, o.Spec.Selector, o.Status.DesiredNumberScheduled
		w.Rolls = o.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
	case *batchv1.CronJob:
		w.Kind, w.Template = "CronJob", &o.Spec.JobTemplate.Spec.Template
	}
	return w
}

// Workloads lists Deployments and StatefulSets, the kinds that can be sharded.
func (c *Session) Workloads(ctx context.Context, namespace string) ([]Workload, error) {
	var deployments appsv1.DeploymentList
	var sets appsv1.StatefulSetList
	for _, list := range []client.ObjectList{&deployments, &sets} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("list workloads: %w", err)
		}
	}
	return append(asWorkloads(deployments.Items), asWorkloads(sets.Items)...), nil
}

// AllWorkloads lists every kind that can be meshed, in all namespaces.
func (c *Session) AllWorkloads(ctx context.Context) ([]Workload, error) {
	var daemons appsv1.DaemonSetList
	var jobs batchv1.CronJobList
	for _, list := range []client.ObjectList{&daemons, &jobs} {
		if err := c.List(ctx, list); err != nil {
			return nil, fmt.Errorf("list workloads: %w", err)
		}
	}
	found, err := c.Workloads(ctx, metav1.NamespaceAll)
	return append(append(found, asWorkloads(daemons.Items)...), asWorkloads(jobs.Items)...), err
}

// Supersedes reports whether a revision is one of the workload's, and not its newest.
func (c *Session) Supersedes(ctx context.Context, w Workload, revision string) (bool, error) {
	if set, ok := w.Object.(*appsv1.StatefulSet); ok {
		hash, own := strings.CutPrefix(revision, set.Name+"-")
		return own && !strings.Contains(hash, "-") && revision != set.Status.UpdateRevision, nil
	}
	const number = "deployment.kubernetes.io/revision"
	var set appsv1.ReplicaSet
	if err := c.Get(ctx, client.ObjectKey{Namespace: w.Object.GetNamespace(), Name: w.Object.GetName() + "-" + revision}, &set); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return set.Annotations[number] != w.Object.GetAnnotations()[number], nil
}

func asWorkloads[T any, P interface {
	*T
	client.Object
}](items []T) (found []Workload) {
	for i := range items {
		found = append(found, AsWorkload(P(&items[i])))
	}
	return found
}

// Workload reads KIND/NAME as kubectl does. A bare name is a Deployment's.
func (c *Session) Workload(ctx context.Context, arg string) (Workload, error) {
	kind, name, ok := strings.Cut(arg, "/")
	if !ok {
		kind, name = "deployment", arg
	}
	var object client.Object
	switch word, _, _ := strings.Cut(strings.ToLower(kind), "."); word {
	case "deployment", "deployments", "deploy":
		object = &appsv1.Deployment{}
	case "statefulset", "statefulsets", "sts":
		object = &appsv1.StatefulSet{}
	case "daemonset", "daemonsets", "ds":
		object = &appsv1.DaemonSet{}
	case "cronjob", "cronjobs", "cj":
		object = &batchv1.CronJob{}
	default:
		return Workload{}, fmt.Errorf("cannot check a %q: write deployment/NAME, statefulset/NAME, daemonset/NAME or cronjob/NAME", kind)
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, object); err != nil {
		return Workload{}, fmt.Errorf("in the namespace %s: %w", c.Namespace, err)
	}
	return AsWorkload(object), nil
}
