package podspec

import (
	"slices"
	"strconv"
	"strings"
)

// Variables of the mesh's containers in a pod that passes connections on. Each is a PortList.
const (
	EnvServingPorts = "CTRLMESH_SERVING_PORTS"
	// EnvProbedPorts has the serving ports that the kubelet calls too. See Ports.Probe.
	EnvProbedPorts = "CTRLMESH_PROBED_PORTS"
)

// MaxProbedPorts is how many serving ports can have their probes kept in the pod.
const MaxProbedPorts = 2

// Inbound is where iptables sends the connections that arrive for a serving port.
func (p Ports) Inbound() uint16 { return uint16(p) + 4 }

// Relay is where a serving pod's sidecar takes connections from the others.
func (p Ports) Relay() uint16 { return uint16(p) + 5 }

// Probe is where the kubelet calls in place of the i-th probed port. From there iptables leads straight to the pod's own operator.
func (p Ports) Probe(i int) uint16 { return uint16(p) + 6 + uint16(i) }

// PortList is written as "9443:9000".
type PortList []int32

func (l PortList) String() string {
	var numbers []string
	for _, port := range l {
		numbers = append(numbers, strconv.Itoa(int(port)))
	}
	return strings.Join(numbers, ":")
}

// Covers reports whether the list has all of some ports.
func (l PortList) Covers(ports []int32) bool {
	return !slices.ContainsFunc(ports, func(port int32) bool { return !slices.Contains(l, port) })
}

// ParsePortList leaves out what is no port.
func ParsePortList(text string) (list PortList) {
	for _, number := range splitList(text) {
		if port, err := strconv.ParseUint(number, 10, 16); err == nil {
			list = append(list, int32(port))
		}
	}
	return list
}
