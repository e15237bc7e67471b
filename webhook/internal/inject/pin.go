package inject

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pin returns a StatefulSet's pod as it is at the revision that a rollout holds it to. Under
// OnDelete the StatefulSet controller makes every pod from the newest template, also for a shard
// that the rollout has not reached.
func pin(ctx context.Context, reader client.Reader, namespace string, meta *metav1.ObjectMeta, pod object) (object, error) {
	owner, current := metav1.GetControllerOf(meta), meta.Labels[appsv1.StatefulSetRevisionLabel]
	if owner == nil || owner.APIVersion != "apps/v1" || owner.Kind != "StatefulSet" || current == "" {
		return pod, nil
	}
	document, err := readLedger(ctx, reader, namespace)
	if err != nil {
		return nil, err
	}
	pinned := document.PinnedRevision(owner.Name, meta.Name)
	if pinned == "" || pinned == current {
		return pod, nil
	}

	from, err := readTemplate(ctx, reader, namespace, current)
	if err != nil {
		return nil, err
	}
	to, err := readTemplate(ctx, reader, namespace, pinned)
	if err != nil {
		return nil, fmt.Errorf("%w; if it is gone, add the pod's shard to spec.rollout.shards or remove spec.rollout", err)
	}
	// A difference, rather than the old template, keeps what the controller and earlier admission added.
	change, err := strategicpatch.CreateTwoWayMergeMapPatch(from, to, corev1.PodTemplateSpec{})
	if err != nil {
		return nil, fmt.Errorf("compare the revisions %s and %s: %w", current, pinned, err)
	}
	pod, err = strategicpatch.StrategicMergeMapPatch(pod, change, corev1.PodTemplateSpec{})
	if err != nil {
		return nil, fmt.Errorf("go back to the revision %s: %w", pinned, err)
	}
	ensureChild(ensureChild(pod, "metadata"), "labels")[appsv1.StatefulSetRevisionLabel] = pinned
	return pod, nil
}

func readTemplate(ctx context.Context, reader client.Reader, namespace, name string) (object, error) {
	var revision appsv1.ControllerRevision
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &revision); err != nil {
		return nil, fmt.Errorf("read the ControllerRevision %s: %w", name, err)
	}
	var data object
	if err := json.Unmarshal(revision.Data.Raw, &data); err != nil {
		return nil, fmt.Errorf("read the ControllerRevision %s: %w", name, err)
	}
	template := child(child(data, "spec"), "template")
	if child(template, "spec") == nil {
		return nil, fmt.Errorf("the ControllerRevision %s holds no pod template", name)
	}
	// A map or list that one template lacks would be deleted from the pod whole, with what others
	// have added to it. An empty one loses only the other template's entries.
	meta, spec := child(template, "metadata"), child(template, "spec")
	for _, container := range rawContainers(spec) {
		ensureLists(container, "volumeMounts", "env")
	}
	ensureLists(spec, "volumes", "initContainers", "imagePullSecrets")
	kept := object{"labels": object{}, "annotations": object{}}
	for key := range kept {
		if entries := child(meta, key); entries != nil {
			kept[key] = entries
		}
	}
	return object{"metadata": kept, "spec": spec}, nil
}

func ensureLists(o object, keys ...string) {
	for _, key := range keys {
		if o[key] == nil {
			o[key] = []any{}
		}
	}
}
