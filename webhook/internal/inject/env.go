package inject

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// A container records what was done to its environment, so that it can be undone in a copy of the spec.
const (
	// envOverridden lists the variables that the mesh has set.
	envOverridden = "CTRLMESH_OVERRIDDEN"
	// originalPrefix is put before the name of the container's own entry for such a variable.
	originalPrefix = "CTRLMESH_ORIGINAL_"
)

// override sets variables in a container. One that replaces an entry follows it, and a new one comes
// first, so that the container's own $(NAME) references see the new value. A value can refer to
// the originals of any variable in the same call.
func override(container object, variables ...corev1.EnvVar) {
	env := items(container, "env")
	var names []string
	var entries []object
	for _, variable := range variables {
		names = append(names, variable.Name)
		entry, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&variable) // Strings and booleans always convert.
		entries = append(entries, entry)
	}
	at := 0
	for i, entry := range env {
		if named(names...)(entry) {
			entry["name"], at = originalPrefix+text(entry, "name"), i+1
		}
	}
	env = slices.Insert(env, at, entries...)
	if record := find(env, envOverridden); record != nil {
		record["value"] = text(record, "value") + "," + strings.Join(names, ",")
	} else {
		env = slices.Insert(env, 0, object{"name": envOverridden, "value": strings.Join(names, ",")})
	}
	setItems(container, "env", env)
}

// restoreEnv undoes override.
func restoreEnv(container object) {
	env := items(container, "env")
	record := find(env, envOverridden)
	if record == nil {
		return
	}
	for _, name := range append(strings.Split(text(record, "value"), ","), envOverridden) {
		// Only the first is ours: another injector may have added one since.
		if i := slices.IndexFunc(env, named(name)); i >= 0 {
			env = slices.Delete(env, i, i+1)
		}
	}
	for _, entry := range env {
		entry["name"] = strings.TrimPrefix(text(entry, "name"), originalPrefix)
	}
	setItems(container, "env", env)
}

// ownEnv returns the index of the entry that gives a container the variable, or -1.
func ownEnv(env []corev1.EnvVar, name string) int {
	for i, entry := range slices.Backward(env) {
		if entry.Name == name {
			return i
		}
	}
	return -1
}

// inherit returns entries that show a mesh container the values that the pod's own containers give
// to names. The kubelet resolves them, so the webhook reads no ConfigMap or Secret, and the sidecar
// sees no other key of one.
func inherit(containers []corev1.Container, names ...string) ([]corev1.EnvVar, error) {
	var helpers, inherited []corev1.EnvVar
	for _, name := range names {
		var sources []corev1.EnvVar
		add := func(source corev1.EnvVar) {
			source.Name = ""
			sources = slices.DeleteFunc(sources, func(known corev1.EnvVar) bool { return equality.Semantic.DeepEqual(known, source) })
			sources = append(sources, source)
		}
		for _, container := range containers {
			for _, source := range fromSources(container.EnvFrom, name) {
				add(source)
			}
		}
		for c := range containers {
			if i := ownEnv(containers[c].Env, name); i >= 0 {
				add(detach(&containers[c], c, i, &helpers))
			}
		}
		if len(sources) > podspec.MaxInherited {
			return nil, fmt.Errorf("%s could come from %d env entries, ConfigMaps and Secrets, and the mesh follows %d: use fewer envFrom sources", name, len(sources), podspec.MaxInherited)
		}
		for n, source := range sources {
			source.Name = podspec.InheritedEnv(n, name)
			inherited = append(inherited, source)
		}
	}
	return append(helpers, inherited...), nil
}

// fromSources returns an optional reference to each envFrom source that could define name.
func fromSources(sources []corev1.EnvFromSource, name string) []corev1.EnvVar {
	var found []corev1.EnvVar
	for _, source := range sources {
		key, ok := strings.CutPrefix(name, source.Prefix)
		switch {
		case !ok || key == "":
		case source.ConfigMapRef != nil:
			found = append(found, corev1.EnvVar{ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{
				LocalObjectReference: source.ConfigMapRef.LocalObjectReference, Key: key, Optional: new(true),
			}}})
		case source.SecretRef != nil:
			found = append(found, corev1.EnvVar{ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: source.SecretRef.LocalObjectReference, Key: key, Optional: new(true),
			}}})
		}
	}
	return found
}

// reference matches $(NAME), and the $$ that escapes one.
var reference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

// detach copies entry i of container number c. Earlier entries that it refers to, such as a proxy's
// password, go to helpers under names that clash with nothing.
func detach(container *corev1.Container, c, i int, helpers *[]corev1.EnvVar) corev1.EnvVar {
	entry := container.Env[i]
	entry.Value = reference.ReplaceAllStringFunc(entry.Value, func(match string) string {
		if match == "$$" {
			return match
		}
		j := ownEnv(container.Env[:i], match[2:len(match)-1])
		if j < 0 {
			return match
		}
		name := fmt.Sprintf("CTRLMESH_REFERENCED_%d_%d", c, j)
		if ownEnv(*helpers, name) < 0 {
			helper := detach(container, c, j, helpers)
			helper.Name = name
			*helpers = append(*helpers, helper)
		}
		return "$(" + name + ")"
	})
	return entry
}
