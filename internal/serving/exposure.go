// Package serving finds out whether an operator needs serving pods, and for which ports.
package serving

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Exposure is a container port that a Service leads to.
type Exposure struct {
	Service string
	Port    int32
	// Caller is, for example, "the webhook pods.example.com". It is "" if the apiserver does not call the port.
	Caller string
	// ServingOnly means that the Service selects the serving pods by their label.
	ServingOnly bool

	servicePort int32
}

func (e Exposure) String() string {
	if e.Caller != "" {
		return fmt.Sprintf("%s (Service %s, port %d)", e.Caller, e.Service, e.Port)
	}
	return fmt.Sprintf("the Service %s (port %d)", e.Service, e.Port)
}

// Exposures are all those of one operator.
type Exposures []Exposure

func exposuresOf(service *corev1.Service, pod *corev1.Pod) (found Exposures) {
	selector := maps.Clone(service.Spec.Selector)
	delete(selector, podspec.ShardLabel) // The pod may not have it yet.
	if len(service.Spec.Selector) == 0 || !labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) {
		return nil
	}
	for _, port := range service.Spec.Ports {
		if target := ContainerPort(port.TargetPort, slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)...); target != 0 && port.Protocol == corev1.ProtocolTCP {
			found = append(found, Exposure{
				Service: service.Name, Port: target, servicePort: port.Port, ServingOnly: service.Spec.Selector[podspec.ShardLabel] == ownership.ServingShard,
			})
		}
	}
	return found
}

// ContainerPort resolves a port's name. It returns 0 if no container has it.
func ContainerPort(port intstr.IntOrString, containers ...corev1.Container) int32 {
	for _, container := range containers {
		for _, named := range container.Ports {
			if port.Type == intstr.String && named.Name == port.StrVal {
				return named.ContainerPort
			}
		}
	}
	return port.IntVal
}

// Called returns those that the apiserver calls.
func (all Exposures) Called() Exposures {
	return slices.DeleteFunc(slices.Clone(all), func(e Exposure) bool { return e.Caller == "" })
}

// Ports returns each port once, in order.
func (all Exposures) Ports() (ports []int32) {
	for _, e := range all {
		ports = append(ports, e.Port)
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// InShards returns those of some ports that lead to the shards' pods too.
func (all Exposures) InShards(ports []int32) Exposures {
	return slices.DeleteFunc(slices.Clone(all), func(e Exposure) bool { return e.ServingOnly || !slices.Contains(ports, e.Port) })
}

// LabelAdvice says how to do without passing connections on.
func (all Exposures) LabelAdvice() string {
	var names []string
	for _, e := range all {
		names = append(names, e.Service)
	}
	return fmt.Sprintf("add %s: %s to the selector of the Service %s", podspec.ShardLabel, ownership.ServingShard, strings.Join(slices.Compact(names), ", "))
}

// EnvWarning words what becomes of them under redirect: env.
func (all Exposures) EnvWarning() string {
	return fmt.Sprintf("without the iptables redirect no connection can be passed on to a serving pod, so shards would answer %s from partial caches", all[0])
}

// Wanted returns the serving pods that a spec asks for, given the ports that the apiserver calls, or nil.
func Wanted(spec *v1alpha1.ShardingConfigSpec, called []int32) *ownership.Serving {
	asked := ptr.Deref(spec.Serving, v1alpha1.Serving{})
	wanted := &ownership.Serving{Ports: called}
	if len(asked.Ports) > 0 {
		wanted.Ports = slices.Sorted(slices.Values(asked.Ports))
	}
	wanted.Pods = int(ptr.Deref(asked.Pods, int32(min(len(wanted.Ports), 1))))
	hides := slices.ContainsFunc(spec.Resources, func(r v1alpha1.ShardedResources) bool { return r.Read != v1alpha1.ReadAll })
	if wanted.Pods == 0 || spec.Serving == nil && !hides {
		return nil
	}
	return wanted
}

// Obstacle says what must change in a spec before it can have the serving pods that it gets by default, or returns "".
// The CRD refuses such a spec if it asks for them.
func Obstacle(spec *v1alpha1.ShardingConfigSpec) string {
	shards := cmp.Or(int(spec.Root.Shards), 1) + len(spec.Limits)
	if spec.Root.Canary != nil {
		shards++
	}
	switch {
	case spec.LeaderElection.Type == v1alpha1.LockNone:
		return "Turn the operator's leader election on, and name its lock."
	case slices.ContainsFunc(spec.Limits, func(l v1alpha1.DedicatedShard) bool { return l.Name == ownership.ServingShard }):
		return `Rename the shard "serving" in spec.limits.`
	case shards >= ownership.MaxShards:
		return "Make do with one shard fewer."
	}
	return ""
}
