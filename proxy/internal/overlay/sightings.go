package overlay

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	maxNames    = 100
	maxLastRead = 5
	// A Secret's value is kept out of the report wherever it turns up, unless it is too short to be told from other text.
	// Of those that were only listed, the long ones are not remembered.
	leastSecret, mostListedSecret, maxSecretBytes = 6, 256, 8 << 20
)

// sightings are what passes the overlay, apart from changes.
type sightings struct {
	mu          sync.Mutex
	found       preview.Sightings
	secrets     map[string]bool
	secretBytes int
}

func newSightings() sightings {
	return sightings{secrets: map[string]bool{}, found: preview.Sightings{Objects: map[string]map[string]int{}, ChildManagers: map[string][]string{}}}
}

func addName(names []string, name string) []string {
	if name == "" || len(names) == maxNames || slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func (s *sightings) noteRequest(r *http.Request, info *request.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	agent, _, _ := strings.Cut(r.UserAgent(), "/") // The apiserver makes a field manager's name in the same way.
	s.found.Managers = addName(addName(s.found.Managers, agent), info.Query.Get("fieldManager"))
	if id := (preview.Object{Resource: info.GroupResource().String(), Namespace: info.ObjectNamespace(), Name: info.Name}); info.Verb == request.Get && id.Name != "" && !info.Lookup {
		read := append(slices.DeleteFunc(s.found.LastRead, func(other preview.Object) bool { return other == id }), id)
		s.found.LastRead = read[max(0, len(read)-maxLastRead):]
	}
}

func (s *sightings) noteListed(resource string, stored *object, counts map[string]int) {
	if stored.GetLabels()[preview.Label] == "" {
		counts[stored.GetNamespace()]++
	}
	s.noteSecret(resource, stored, mostListedSecret)
	owner := metav1.GetControllerOfNoCopy(stored)
	if owner == nil || !preview.IsCustom(preview.KindOf(*owner)) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// GetManagedFields would take longer than all else that a list needs.
	entries, _, _ := unstructured.NestedFieldNoCopy(stored.Object, "metadata", "managedFields")
	list, _ := entries.([]any)
	for _, element := range list {
		entry, _ := element.(map[string]any)
		if _, set, _ := unstructured.NestedFieldNoCopy(entry, "fieldsV1", "f:metadata", "f:ownerReferences", `k:{"uid":"`+string(owner.UID)+`"}`); set {
			manager, _ := entry["manager"].(string)
			s.found.ChildManagers[preview.KindOf(*owner)] = addName(s.found.ChildManagers[preview.KindOf(*owner)], manager)
		}
	}
}

// noteCounts takes a list's objects by namespace. Of several lists, the longest counts.
func (s *sightings) noteCounts(resource string, counts map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for namespace, count := range s.found.Objects[resource] {
		counts[namespace] = max(counts[namespace], count)
	}
	s.found.Objects[resource] = counts
}

func (s *sightings) noteUnconverted(resource string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found.Unconverted = addName(s.found.Unconverted, resource)
}

func (s *sightings) noteSecret(resource string, secret *object, longest int) {
	if resource != "secrets" || secret == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
	for _, encoded := range data {
		value, _ := base64.StdEncoding.DecodeString(encoded) // The apiserver has checked it.
		if len(value) >= leastSecret && len(value) <= longest && !s.secrets[encoded] && (longest > mostListedSecret || s.secretBytes < maxSecretBytes) {
			quoted, _ := json.Marshal(strings.TrimSpace(string(value))) // That is how it would stand in a field.
			s.secrets[encoded], s.secrets[string(quoted[1:len(quoted)-1])], s.secretBytes = true, true, s.secretBytes+2*len(encoded)
		}
	}
}

// redactor hides the longest values first, since one may hold another.
func (s *sightings) redactor() *strings.Replacer {
	var pairs []string
	for _, value := range slices.SortedFunc(maps.Keys(s.secrets), func(a, b string) int { return len(b) - len(a) }) {
		if len(value) >= leastSecret {
			pairs = append(pairs, value, preview.Hidden)
		}
	}
	return strings.NewReplacer(pairs...)
}
