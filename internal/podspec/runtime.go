package podspec

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The mesh's containers. Both are among the pod's init containers.
const (
	InitContainer  = "ctrlmesh-init"
	ProxyContainer = "ctrlmesh-proxy"
)

// Paths inside a meshed pod.
const (
	// ServiceAccountDir holds, in the sidecar, the real token, namespace and cluster ca.crt.
	// In the pod's own containers it shows PublicDir instead.
	ServiceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// KeyDir is the in-memory volume with the pod CA and its key. Only the sidecar mounts it.
	KeyDir = "/var/run/ctrlmesh/key"
	// TrustVolumeDir is where the sidecar mounts the in-memory volume that it shares with the pod.
	TrustVolumeDir = "/var/run/ctrlmesh/trust"
	// PublicSubPath is the part of that volume that other containers see. It is a subfolder because
	// the root of a tmpfs is sticky, and Linux does not follow another user's symlinks there.
	PublicSubPath = "public"
	// PublicDir holds ca.crt, the egress bundle, and symlinks into OriginalAccountDir.
	PublicDir = TrustVolumeDir + "/" + PublicSubPath
	// OriginalAccountDir is where a container's own service-account volume moves to.
	OriginalAccountDir = "/var/run/ctrlmesh/serviceaccount"
	// EgressBundleFile names the file in PublicDir that the trust variables point to.
	EgressBundleFile = "egress-ca.crt"
	// ExtraCADir is where the sidecar mounts the volumes that the pod's own trust variables name.
	ExtraCADir = "/var/run/ctrlmesh/extra-ca"
	// SystemCAFile holds the public roots, in the sidecar's image as in most others.
	SystemCAFile = "/etc/ssl/certs/ca-certificates.crt"
)

// HTTP paths on the sidecar's admin port, and that port's name in the pod spec.
const (
	// StartupPath answers 200 once the pod's own containers may start.
	StartupPath = "/startupz"
	// MetricsPath serves Prometheus metrics.
	MetricsPath = "/metrics"
	// AdminPortName is the container port by which scrapers and the CLI find the admin port.
	AdminPortName = "ctrlmesh-admin"
)

// ProbeWait is how long one startup probe waits for StartupPath. Each probe starts a process, so they are few and long.
const ProbeWait = 50 * time.Second

// Variables that the webhook sets on the mesh's containers. LoadRuntime reads them.
const (
	EnvPodName      = "CTRLMESH_POD_NAME"
	EnvPodNamespace = "CTRLMESH_POD_NAMESPACE"
	EnvPodUID       = "CTRLMESH_POD_UID"
	EnvPodIP        = "CTRLMESH_POD_IP"
	EnvHostIP       = "CTRLMESH_HOST_IP"
	EnvBasePort     = "CTRLMESH_BASE_PORT"
	EnvIPTables     = "CTRLMESH_IPTABLES"
	EnvServeAlias   = "CTRLMESH_SERVE_ALIAS"
	EnvEgress       = "CTRLMESH_EGRESS"
	EnvAccountFiles = "CTRLMESH_ACCOUNT_FILES"
	EnvExtraCAFiles = "CTRLMESH_EXTRA_CA_FILES"
	// EnvInheritedPrefix starts CTRLMESH_INHERITED_<n>_<NAME>: the value that one of the pod's own
	// containers gives NAME. A higher n wins, and n is below MaxInherited.
	EnvInheritedPrefix = "CTRLMESH_INHERITED_"
	// EnvRepointed is "true" when no container still dials an overridden apiserver address by itself.
	EnvRepointed = "CTRLMESH_REPOINTED"
)

// EnvOwnPrefix starts a variable that the webhook sets more than once in a container, on purpose. The apiserver warns of that.
const EnvOwnPrefix = "CTRLMESH_OWN_"

// ServiceNames are the DNS names of the apiserver's Service.
var ServiceNames = []string{"kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}

// In a pod without iptables, /etc/hosts gives ServiceNames this loopback address.
const (
	AliasIP   = "127.147.20.1"
	AliasPort = 443
)

// MaxInherited bounds the sources (env entries, ConfigMaps, Secrets) of one inherited variable.
const MaxInherited = 64

// Ports is the first of the PortCount consecutive ports that the mesh uses in a pod.
type Ports uint16

const (
	// DefaultPorts is used unless the pod's spec mentions one of its numbers.
	DefaultPorts Ports = 14720
	// PortCount is the size of a block of ports.
	PortCount = 8
)

// API is where the sidecar terminates TLS for the apiserver, on 127.0.0.1 and, if the pod has it, ::1.
func (p Ports) API() uint16 { return uint16(p) }

// Egress is where the sidecar is an HTTP proxy, on 127.0.0.1.
func (p Ports) Egress() uint16 { return uint16(p) + 1 }

// Admin serves StartupPath and MetricsPath in plain HTTP, on all addresses.
func (p Ports) Admin() uint16 { return uint16(p) + 2 }

// Local serves, on 127.0.0.1, what commands read through pods/portforward. The number is also the first Detour's Bypass,
// which is dialled at another address.
func (p Ports) Local() uint16 { return uint16(p) + 3 }

// Detour is an apiserver address whose connections iptables sends to the sidecar.
type Detour struct {
	Target netip.AddrPort
	// Bypass is a port at the same address that iptables turns back into Target's. The sidecar dials
	// it, so no user or group is exempt from the redirect, and the sidecar needs no capability.
	Bypass uint16
}

// Runtime is what the mesh's containers know about the pod that they run in.
type Runtime struct {
	PodName, PodNamespace, PodUID string
	Ports                         Ports
	// HostNetwork says that the pod has its node's address.
	HostNetwork bool
	// APIServer is the real apiserver as host:port, for URLs and for verifying its certificate.
	// Connect to it with DialAPIServer only.
	APIServer string
	// Redirects is empty when the pod is redirected by environment variables.
	Redirects []Detour
	// ServingPorts are redirected to the sidecar as they arrive. Probed are those of them that the kubelet calls by Ports.Probe.
	ServingPorts, Probed PortList
	// AliasAddr, if set, is one more loopback address on which to stand in for the apiserver.
	AliasAddr string
	// ServerNames are the names and addresses under which the pod's clients may know the apiserver.
	ServerNames []string
	// AccountFiles are the files, ca.crt aside, that clients expect in the service-account folder.
	AccountFiles []string

	// Egress says that the pod's HTTP(S)_PROXY points at Ports.Egress.
	Egress bool
	// HTTPProxy, HTTPSProxy and NoProxy are what the pod had before it was meshed.
	HTTPProxy, HTTPSProxy, NoProxy string
	// ExtraCAFiles are the bundles that the pod's own trust variables named.
	ExtraCAFiles []string
}

// LoadRuntime reads the environment, usually through os.Getenv.
func LoadRuntime(getenv func(string) string) (Runtime, error) {
	base, err := strconv.ParseUint(getenv(EnvBasePort), 10, 16)
	if err != nil || base == 0 || base > 65536-PortCount {
		return Runtime{}, fmt.Errorf("%s is %q, not a port: this program runs in pods that the ControllerMesh webhook has injected", EnvBasePort, getenv(EnvBasePort))
	}
	inherited := func(names ...string) string {
		for _, name := range names {
			if values := inheritedValues(getenv, name); len(values) > 0 {
				return values[len(values)-1]
			}
		}
		return ""
	}
	r := Runtime{
		PodName: getenv(EnvPodName), PodNamespace: getenv(EnvPodNamespace), PodUID: getenv(EnvPodUID),
		Ports:        Ports(base),
		HostNetwork:  getenv(EnvPodIP) != "" && getenv(EnvPodIP) == getenv(EnvHostIP),
		ServingPorts: ParsePortList(getenv(EnvServingPorts)),
		Probed:       ParsePortList(getenv(EnvProbedPorts)),
		AccountFiles: splitList(getenv(EnvAccountFiles)),
		Egress:       getenv(EnvEgress) == "true",
		HTTPProxy:    inherited("HTTP_PROXY", "http_proxy"),
		HTTPSProxy:   inherited("HTTPS_PROXY", "https_proxy"),
		NoProxy:      inherited("NO_PROXY", "no_proxy"),
		ExtraCAFiles: splitList(getenv(EnvExtraCAFiles)),
	}
	err = r.findAPIServer(getenv)
	return r, err
}

func (r *Runtime) findAPIServer(getenv func(string) string) error {
	serviceHost, servicePort := getenv("KUBERNETES_SERVICE_HOST"), getenv("KUBERNETES_SERVICE_PORT")
	if serviceHost == "" || servicePort == "" {
		return errors.New("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set, so the apiserver's address is unknown")
	}
	hosts := append([]string{serviceHost}, inheritedValues(getenv, "KUBERNETES_SERVICE_HOST")...)
	ports := append([]string{servicePort}, inheritedValues(getenv, "KUBERNETES_SERVICE_PORT")...)
	host, port := hosts[len(hosts)-1], ports[len(ports)-1]
	r.APIServer = net.JoinHostPort(host, port)
	r.ServerNames = slices.Concat(hosts, ServiceNames, []string{"127.0.0.1", "::1", "localhost", "kubernetes"})
	if getenv(EnvIPTables) != "true" {
		if slices.Contains(ServiceNames, strings.TrimSuffix(host, ".")) { // That name leads to the sidecar here.
			r.APIServer = net.JoinHostPort(serviceHost, port)
		}
		if getenv(EnvServeAlias) == "true" {
			r.AliasAddr = net.JoinHostPort(AliasIP, strconv.Itoa(AliasPort))
		}
		return nil
	}
	if err := r.addRedirect(serviceHost, servicePort); err != nil {
		return err
	}
	if getenv(EnvRepointed) == "true" {
		return nil
	}
	// An override from envFrom is unknown at admission. Any container may have any mix of the values.
	for _, host := range hosts {
		for _, port := range ports {
			if err := r.addRedirect(host, port); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Runtime) addRedirect(host, port string) error {
	const advice = `annotate the pod template with ctrlmesh.dev/redirect: env`
	target, err := netip.ParseAddrPort(net.JoinHostPort(host, port))
	if err != nil {
		return fmt.Errorf("the apiserver is given as %q, and iptables can only redirect an IP address and port: %s", net.JoinHostPort(host, port), advice)
	}
	if slices.ContainsFunc(r.Redirects, func(known Detour) bool { return known.Target == target }) {
		return nil
	}
	bypass := int(r.Ports.Admin()) + 1 + len(r.Redirects)
	if bypass >= int(r.Ports)+PortCount {
		return fmt.Errorf("the pod's containers give the apiserver more than %d addresses: use one, or %s", len(r.Redirects), advice)
	}
	r.Redirects = append(r.Redirects, Detour{Target: target, Bypass: uint16(bypass)})
	return nil
}

// DialAPIServer connects to the real apiserver, past the redirect.
func (r Runtime) DialAPIServer(ctx context.Context, dialer *net.Dialer) (net.Conn, error) {
	if len(r.Redirects) == 0 {
		return dialer.DialContext(ctx, "tcp", r.APIServer)
	}
	host, portText, err := net.SplitHostPort(r.APIServer)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("the apiserver's port: %w", err)
	}
	// A name may resolve to a redirected address, where the sidecar would meet itself.
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, address := range addresses {
		conn, err := dialer.DialContext(ctx, "tcp", r.bypass(netip.AddrPortFrom(address.Unmap(), uint16(port))).String())
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("connect to the apiserver at %s: %w", r.APIServer, errors.Join(failures...))
}

func (r Runtime) bypass(target netip.AddrPort) netip.AddrPort {
	for _, redirect := range r.Redirects {
		if redirect.Target == target {
			return netip.AddrPortFrom(target.Addr(), redirect.Bypass)
		}
	}
	return target
}

// InheritedEnv names the variable that carries source number n of the pod's own variable name.
func InheritedEnv(n int, name string) string {
	return EnvInheritedPrefix + strconv.Itoa(n) + "_" + name
}

func inheritedValues(getenv func(string) string, name string) []string {
	var values []string
	for n := range MaxInherited {
		if value := strings.TrimSpace(getenv(InheritedEnv(n, name))); value != "" {
			values = append(values, value)
		}
	}
	return values
}

// splitList splits at colons, which neither mount paths nor ConfigMap keys can hold.
func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ':' })
}
