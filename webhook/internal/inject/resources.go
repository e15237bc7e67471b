package inject

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// This file sizes the mesh's containers so that the pod keeps its QoS class, and passes the LimitRanges that it passed before.

// need is what the sidecar wants of one resource, in millicores or bytes.
type need struct {
	name corev1.ResourceName
	// key is the setting that replaces the request.
	key string
	// ample is the limit where it costs nothing. modest is the limit where the request has to follow it.
	request, modest, ample int64
}

var (
	cpuNeed    = need{corev1.ResourceCPU, podspec.ProxyCPU, 10, 100, 500}
	memoryNeed = need{corev1.ResourceMemory, podspec.ProxyMemory, 32 << 20, 128 << 20, 128 << 20}
	// storageNeed, for its log, is stated only where a LimitRange has a ratio for it. That refuses a container without one.
	storageNeed = need{corev1.ResourceEphemeralStorage, "", 128 << 20, 128 << 20, 128 << 20}
)

func (n need) amount(q resource.Quantity) int64 {
	if n.name == corev1.ResourceCPU {
		return q.MilliValue()
	}
	return q.Value()
}

func (n need) quantity(amount int64) resource.Quantity {
	if n.name == corev1.ResourceCPU {
		return *resource.NewMilliQuantity(amount, resource.DecimalSI)
	}
	return *resource.NewQuantity(amount, resource.BinarySI)
}

// bounds are what LimitRanges allow one more container.
type bounds struct {
	least, most int64
	// ratio bounds the limit divided by the request; 0 is none.
	ratio float64
	// room is what the pod's own containers leave of a maximum for the whole pod.
	room int64
}

func (m *mesher) bounds(n need) bounds {
	b := bounds{most: math.MaxInt64, room: math.MaxInt64}
	for _, item := range m.namespace.limits {
		least, most, ratio := item.Min[n.name], item.Max[n.name], item.MaxLimitRequestRatio[n.name]
		if r := float64(ratio.MilliValue()) / 1000; r > 0 && item.Type != corev1.LimitTypePersistentVolumeClaim {
			b.ratio = min(r, cmp.Or(b.ratio, r))
		}
		switch {
		case item.Type == corev1.LimitTypeContainer:
			b.least, b.most = max(b.least, n.amount(least)), min(b.most, cmp.Or(n.amount(most), b.most))
		case item.Type == corev1.LimitTypePod && !most.IsZero():
			b.room = min(b.room, n.amount(most)-m.podTotal(n))
		}
	}
	return b
}

// podTotal is the most that the pod's own containers may use at once.
func (m *mesher) podTotal(n need) int64 {
	size := func(r corev1.ResourceRequirements) int64 {
		return max(n.amount(r.Limits[n.name]), n.amount(r.Requests[n.name]))
	}
	var sidecars, running, initializing int64
	for _, c := range m.spec.InitContainers {
		if c.RestartPolicy != nil {
			sidecars += size(c.Resources)
		} else {
			initializing = max(initializing, size(c.Resources))
		}
	}
	for _, c := range m.spec.Containers {
		running += size(c.Resources)
	}
	return max(size(m.podLevel()), sidecars+max(running, initializing))
}

func (m *mesher) podLevel() corev1.ResourceRequirements {
	if m.spec.Resources == nil {
		return corev1.ResourceRequirements{}
	}
	return *m.spec.Resources
}

// qosClass goes by the pod-level resources if there are any, and otherwise by every container's.
func (m *mesher) qosClass() corev1.PodQOSClass {
	all := []corev1.ResourceRequirements{m.podLevel()}
	if len(all[0].Requests)+len(all[0].Limits) == 0 {
		all = nil
		for _, c := range m.containers {
			all = append(all, c.Resources)
		}
	}
	stated, guaranteed := false, true
	for _, r := range all {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			stated = stated || !request.IsZero() || !limit.IsZero()
			guaranteed = guaranteed && !limit.IsZero() && (request.IsZero() || request.Equal(limit))
		}
	}
	switch {
	case guaranteed:
		return corev1.PodQOSGuaranteed
	case stated:
		return corev1.PodQOSBurstable
	}
	return corev1.PodQOSBestEffort
}

// resources returns the requests and limits of the mesh's containers.
func (m *mesher) resources() corev1.ResourceRequirements {
	class := m.qosClass()
	if class == corev1.PodQOSBestEffort && m.settings[podspec.ProxyCPU] == "" && m.settings[podspec.ProxyMemory] == "" {
		return corev1.ResourceRequirements{}
	}
	result := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, n := range []need{cpuNeed, memoryNeed, storageNeed} {
		b := m.bounds(n)
		// With no room left, a container without requests and limits adds nothing to the pod's sum.
		if n == storageNeed && b.ratio == 0 || b.room < max(n.request, b.least) {
			continue
		}
		if class == corev1.PodQOSGuaranteed {
			b.ratio = 1
		}
		if chosen := m.settings[n.key]; chosen != "" {
			n.request = n.amount(resource.MustParse(chosen))
			n.modest = n.request
		}
		request, limit := n.fit(b)
		if result.Requests[n.name] = n.quantity(request); m.limited(n.name) {
			result.Limits[n.name] = n.quantity(limit)
		}
	}
	return result
}

func (n need) fit(b bounds) (request, limit int64) {
	limit = max(n.ample, n.request)
	if b.ratio > 0 {
		limit = min(limit, max(n.modest, int64(float64(n.request)*b.ratio)))
	}
	limit = min(max(limit, b.least), b.most, b.room)
	request = min(max(n.request, b.least), limit)
	if b.ratio > 0 {
		request = max(request, int64(math.Ceil(float64(limit)/b.ratio)))
	}
	return request, limit
}

// limited reports whether the pod or all of its containers have a limit. A ResourceQuota may then demand one of every container.
func (m *mesher) limited(name corev1.ResourceName) bool {
	_, limited := m.podLevel().Limits[name]
	return limited || !slices.ContainsFunc(m.containers, func(c corev1.Container) bool { _, ok := c.Resources.Limits[name]; return !ok })
}

// raisePodLevel adds the sidecar's share to spec.resources, so that it takes nothing from the operator's.
func (m *mesher) raisePodLevel(pod object, sidecar corev1.ResourceRequirements) error {
	if m.spec.Resources == nil {
		return nil
	}
	own := child(child(pod, "spec"), "resources")
	original, err := json.Marshal(own)
	if err != nil {
		return err
	}
	ensureChild(ensureChild(pod, "metadata"), "annotations")[podspec.OriginalResources] = string(original)
	raised := m.spec.Resources.DeepCopy()
	add := func(total, share corev1.ResourceList) {
		for name, quantity := range total {
			quantity.Add(share[name])
			total[name] = quantity
		}
	}
	add(raised.Requests, sidecar.Requests)
	add(raised.Limits, sidecar.Limits)
	encoded, err := runtime.DefaultUnstructuredConverter.ToUnstructured(raised)
	for key, value := range encoded {
		own[key] = value
	}
	return err
}

// restorePodLevel undoes raisePodLevel.
func restorePodLevel(pod object) {
	annotations := child(child(pod, "metadata"), "annotations")
	var original object
	if json.Unmarshal([]byte(text(annotations, podspec.OriginalResources)), &original) == nil && original != nil {
		ensureChild(pod, "spec")["resources"] = original
	}
	delete(annotations, podspec.OriginalResources)
}
