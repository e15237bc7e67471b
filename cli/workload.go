package cli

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

// workload is what the kinds that make pods have in common. Its template points into its object.
type workload struct {
	kind     string
	object   client.Object
	template *corev1.PodTemplateSpec
	selector *metav1.LabelSelector
	replicas int32
	// claims are volumes that its controller adds to each pod.
	claims []corev1.PersistentVolumeClaim
	// rolls says that its controller replaces every pod when the template changes.
	rolls bool
	// unobserved says that its controller has not seen the latest spec; outdated, that some pod has an older template.
	unobserved, outdated bool
}

func (w workload) String() string {
	return w.kind + " " + w.object.GetNamespace() + "/" + w.object.GetName()
}

// marked reports whether the workload asks for the mesh.
func (w workload) marked() bool {
	for _, keys := range []map[string]string{w.template.Annotations, w.template.Labels, w.object.GetAnnotations()} {
		if value, ok := keys[podspec.Inject]; ok {
			on, _ := podspec.ParseSwitch(podspec.Inject, value) // a value that cannot be read meshes nothing
			return on
		}
	}
	return false
}

// owner names the controller that keeps the workload as it wants it, if there is one, and says where the mesh's settings go then.
func (w workload) owner() (name, where string) {
	for _, owner := range w.object.GetOwnerReferences() {
		switch name = owner.Kind + " " + owner.Name; {
		case owner.Kind == "ClusterServiceVersion":
			return "OLM's " + name, "put " + podspec.Inject + `: "true" in the Subscription's spec.config.annotations; ` +
				"replicas and strategy come from the ClusterServiceVersion, and an upgrade resets them"
		case ptr.Deref(owner.Controller, false):
			return "the " + name, "set the pod annotation " + podspec.Inject + `: "true", the replicas and the strategy through that object`
		}
	}
	if name := w.object.GetLabels()["olm.operatorframework.io/owner-name"]; name != "" {
		return "OLM's ClusterExtension " + name, "put " + podspec.Inject + `: "true" in its spec.config.inline.deploymentConfig.annotations`
	}
	return "", ""
}

func (w workload) owns(pod *corev1.Pod) bool {
	return pod.Namespace == w.object.GetNamespace() && selects(w.selector, pod.Labels)
}

func asWorkload(object client.Object) workload {
	w := workload{object: object}
	switch o := object.(type) {
	case *appsv1.Deployment:
		w.kind, w.template, w.selector, w.replicas = "Deployment", &o.Spec.Template, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1)
		w.rolls = !o.Spec.Paused
		w.unobserved, w.outdated = o.Status.ObservedGeneration < o.Generation, o.Status.UpdatedReplicas < o.Status.Replicas
	case *appsv1.StatefulSet:
		w.kind, w.template, w.selector, w.replicas = "StatefulSet", &o.Spec.Template, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1)
		w.claims = o.Spec.VolumeClaimTemplates
		strategy := o.Spec.UpdateStrategy
		w.rolls = strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType &&
			(strategy.RollingUpdate == nil || ptr.Deref(strategy.RollingUpdate.Partition, 0) == 0)
		w.unobserved, w.outdated = o.Status.ObservedGeneration < o.Generation, o.Status.UpdatedReplicas < o.Status.Replicas
	case *appsv1.DaemonSet:
		w.kind, w.template, w.selector, w.replicas = "DaemonSet", &o.Spec.Template, o.Spec.Selector, o.Status.DesiredNumberScheduled
		w.rolls = o.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
	case *batchv1.CronJob:
		w.kind, w.template = "CronJob", &o.Spec.JobTemplate.Spec.Template
	}
	return w
}

// workloads lists Deployments and StatefulSets, the kinds that can be sharded.
func (c *cluster) workloads(ctx context.Context, namespace string) ([]workload, error) {
	var deployments appsv1.DeploymentList
	var sets appsv1.StatefulSetList
	for _, list := range []client.ObjectList{&deployments, &sets} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("list workloads: %w", err)
		}
	}
	return append(asWorkloads(deployments.Items), asWorkloads(sets.Items)...), nil
}

// allWorkloads lists every kind that can be meshed, in all namespaces.
func (c *cluster) allWorkloads(ctx context.Context) ([]workload, error) {
	var daemons appsv1.DaemonSetList
	var jobs batchv1.CronJobList
	for _, list := range []client.ObjectList{&daemons, &jobs} {
		if err := c.List(ctx, list); err != nil {
			return nil, fmt.Errorf("list workloads: %w", err)
		}
	}
	found, err := c.workloads(ctx, metav1.NamespaceAll)
	return append(append(found, asWorkloads(daemons.Items)...), asWorkloads(jobs.Items)...), err
}

// supersedes reports whether a revision is one of the workload's, and not its newest.
func (c *cluster) supersedes(ctx context.Context, w workload, revision string) (bool, error) {
	if set, ok := w.object.(*appsv1.StatefulSet); ok {
		hash, own := strings.CutPrefix(revision, set.Name+"-")
		return own && !strings.Contains(hash, "-") && revision != set.Status.UpdateRevision, nil
	}
	const number = "deployment.kubernetes.io/revision"
	var set appsv1.ReplicaSet
	if err := c.Get(ctx, client.ObjectKey{Namespace: w.object.GetNamespace(), Name: w.object.GetName() + "-" + revision}, &set); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return set.Annotations[number] != w.object.GetAnnotations()[number], nil
}

func asWorkloads[T any, P interface {
	*T
	client.Object
}](items []T) (found []workload) {
	for i := range items {
		found = append(found, asWorkload(P(&items[i])))
	}
	return found
}

// workload reads KIND/NAME as kubectl does. A bare name is a Deployment's.
func (c *cluster) workload(ctx context.Context, arg string) (workload, error) {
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
		return workload{}, fmt.Errorf("cannot check a %q: write deployment/NAME, statefulset/NAME, daemonset/NAME or cronjob/NAME", kind)
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, object); err != nil {
		return workload{}, fmt.Errorf("in the namespace %s: %w", c.namespace, err)
	}
	return asWorkload(object), nil
}
