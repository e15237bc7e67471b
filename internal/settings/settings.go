// Package settings reads what users write on a pod or a pod template.
package settings

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// The values of podspec.Redirect.
const (
	RedirectAuto     = "auto"
	RedirectIPTables = "iptables"
	RedirectEnv      = "env"
)

// Keys lists what users may set, each as a label or an annotation.
var Keys = []string{podspec.Inject, podspec.Redirect, podspec.ShardingConfig, podspec.Egress, podspec.ProxyCPU, podspec.ProxyMemory}

// Settings holds the Keys that are set, with their values in canonical spelling.
type Settings map[string]string

// On says whether a switch is set to true.
func (s Settings) On(key string) bool { return s[key] == "true" }

// Read returns the settings, and warnings about keys that mean nothing to the mesh. A bad value, or
// a key that is close to a real one, is an error: the user surely meant something by it.
func Read(meta *metav1.ObjectMeta) (Settings, []string, error) {
	found := Settings{}
	warnings, problems := checkKeys(meta)
	for _, key := range Keys {
		for _, source := range []map[string]string{meta.Labels, meta.Annotations} {
			typed, ok := source[key]
			if !ok {
				continue
			}
			value, err := canonical(key, typed)
			if err != nil {
				problems = append(problems, err.Error())
				continue
			}
			if label, ok := found[key]; ok && label != value {
				problems = append(problems, fmt.Sprintf("%s is %q as a label and %q as an annotation: remove one", key, label, value))
			}
			found[key] = value
		}
	}
	if len(problems) > 0 {
		return nil, warnings, errors.New(strings.Join(problems, "; "))
	}
	return found, warnings, nil
}

// Idle warns of settings on a pod that does not say whether to inject it.
func (s Settings) Idle() []string {
	if _, decided := s[podspec.Inject]; decided {
		return nil
	}
	var warnings []string
	for _, key := range Keys {
		if _, set := s[key]; set {
			warnings = append(warnings, fmt.Sprintf(`%s has no effect without %s: "true"`, key, podspec.Inject))
		}
	}
	return warnings
}

func canonical(key, typed string) (string, error) {
	value := strings.TrimSpace(typed)
	switch key {
	case podspec.Inject, podspec.Egress:
		on, err := podspec.ParseSwitch(key, typed)
		return strconv.FormatBool(on), err
	case podspec.Redirect:
		if value = strings.ToLower(value); value != RedirectAuto && value != RedirectIPTables && value != RedirectEnv {
			return "", fmt.Errorf("%s is %q: write auto, iptables or env", key, typed)
		}
	case podspec.ShardingConfig:
		if len(value) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(value)) > 0 {
			return "", fmt.Errorf("%s is %q: write the name of a ShardingConfig in the pod's namespace", key, typed)
		}
	case podspec.ProxyCPU:
		return quantity(key, value, "1m", "64", "50m")
	case podspec.ProxyMemory:
		return quantity(key, value, "1Mi", "64Gi", "64Mi")
	}
	return value, nil
}

// quantity has bounds to catch a missing or wrong unit, as in 64m for 64Mi.
func quantity(key, value, least, most, example string) (string, error) {
	// Parsing takes time in proportion to an exponent, so those are left out.
	if len(value) <= 20 && !strings.ContainsAny(value, "eE") {
		q, err := resource.ParseQuantity(value)
		if err == nil && q.Cmp(resource.MustParse(least)) >= 0 && q.Cmp(resource.MustParse(most)) <= 0 {
			return q.String(), nil
		}
	}
	return "", fmt.Errorf("%s is %q: write a quantity from %s to %s, such as %s", key, value, least, most, example)
}

// IsOpenShift reports whether a namespace is one of OpenShift's.
func IsOpenShift(namespace *metav1.ObjectMeta) bool {
	return metav1.HasAnnotation(*namespace, "openshift.io/sa.scc.uid-range")
}

// UsesIPTables says how a pod with these settings is redirected in a namespace.
func (s Settings) UsesIPTables(namespace *metav1.ObjectMeta) (bool, error) {
	level := namespace.Labels["pod-security.kubernetes.io/enforce"]
	forbidden := level != "" && level != "privileged"
	switch redirect := s[podspec.Redirect]; {
	case redirect == RedirectIPTables && forbidden:
		return false, fmt.Errorf("%s: iptables needs NET_ADMIN, which the Pod Security level %q of namespace %q forbids: write auto or env",
			podspec.Redirect, level, namespace.Name)
	case redirect == RedirectIPTables || redirect == RedirectEnv:
		return redirect == RedirectIPTables, nil
	}
	return !forbidden && !IsOpenShift(namespace), nil
}
