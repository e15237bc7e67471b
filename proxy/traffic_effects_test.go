package proxy_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func anyCall(match rules.Match) rules.Match {
	match.Resources = []rules.ResourceMatch{{}}
	return match
}

func TestRulesGoByEffects(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	core, apps := "/api/v1/namespaces/"+m.ns, "/apis/apps/v1/namespaces/"+m.ns
	const template = `"template":{"metadata":{"labels":{"app":%q}},"spec":{"containers":[{"name":"c","image":%q}]}}`
	set := func(name, image, more string) string {
		return fmt.Sprintf(`{"apiVersion":"apps/v1","kind":"StatefulSet","metadata":{"name":%[1]q},"spec":{"replicas":2,%[3]s"selector":{"matchLabels":{"app":%[1]q}},%[2]s}}`,
			name, fmt.Sprintf(template, name, image), more)
	}
	prepare := func(method, path, body string) string {
		code, answer := p.do(method, path, body, "Content-Type", map[string]string{"POST": "application/json", "PATCH": mergePatch}[method])
		require.Less(t, code, http.StatusMultipleChoices, answer)
		return answer
	}
	for _, name := range []string{"db", "leaves"} {
		prepare("POST", apps+"/statefulsets", set(name, "one", ""))
		prepare("PATCH", apps+"/statefulsets/"+name+"/status", `{"status":{"replicas":2,"readyReplicas":2,"updatedReplicas":2}}`)
	}
	prepare("POST", apps+"/statefulsets", set("manual", "one", `"updateStrategy":{"type":"OnDelete"},`))
	_, stored := p.do("GET", apps+"/statefulsets/db", "")
	defaulted := stored[strings.Index(stored, `"template":{"metadata"`):strings.Index(stored, `,"serviceName"`)]
	prepare("POST", apps+"/controllerrevisions", `{"metadata":{"name":"orphans-1"},"revision":1,"data":{"spec":{`+strings.Replace(defaulted, `"db"`, `"orphans"`, 1)+`}}}`)
	for name, ready := range map[string]string{"ready": "True", "unready": "False", "idle": "False", "orphans": "True"} {
		prepare("POST", core+"/pods", fmt.Sprintf(
			`{"metadata":{"name":%[1]q,"labels":{"app":%[1]q,"controller-revision-hash":"orphans-1"}},"spec":{"containers":[{"name":"c","image":"one"}]}}`, name))
		prepare("PATCH", core+"/pods/"+name+"/status", `{"status":{"conditions":[{"type":"Ready","status":"`+ready+`"}]}}`)
	}
	prepare("POST", core+"/persistentvolumeclaims", `{"metadata":{"name":"data"},"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1"}}}}`)
	var list []rules.BreakerRule
	for _, effect := range []rules.Effect{rules.Restart, rules.ScaleDown, rules.DeleteData} {
		list = append(list, rules.BreakerRule{Name: string(effect), Action: rules.Deny, Match: anyCall(rules.Match{Effects: []rules.Effect{effect}})})
	}
	m.guard(list, p)

	for _, c := range []struct {
		method, path, contentType, body string
		effect                          rules.Effect
	}{
		{"PUT", apps + "/statefulsets/db", "", set("db", "one", ""), ""},
		{"PUT", apps + "/statefulsets/db", "", set("db", "two", ""), rules.Restart},
		{"PUT", apps + "/statefulsets/db?dryRun=All", "", set("db", "two", ""), ""},
		{"PATCH", apps + "/statefulsets/db?fieldManager=t&force=true", applyPatch, set("db", "one", ""), ""},
		{"PATCH", apps + "/statefulsets/db?fieldManager=t&force=true", applyPatch, set("db", "two", ""), rules.Restart},
		{"PUT", apps + "/statefulsets/manual", "", set("manual", "two", `"updateStrategy":{"type":"OnDelete"},`), ""},
		{"PUT", apps + "/statefulsets/manual", "", set("manual", "two", ""), rules.Restart},
		{"PATCH", apps + "/statefulsets/db", mergePatch, `{"spec":{"replicas":1}}`, rules.ScaleDown},
		{"PATCH", apps + "/statefulsets/db/scale", mergePatch, `{"spec":{"replicas":0}}`, rules.ScaleDown},
		{"PATCH", apps + "/statefulsets/db/scale", mergePatch, `{"spec":{"replicas":3}}`, ""},
		{"DELETE", apps + "/statefulsets/db", "", "", rules.ScaleDown},
		{"DELETE", apps + "/statefulsets/leaves?propagationPolicy=Orphan", "", "", ""},
		{"POST", apps + "/statefulsets", "", set("new", "two", ""), ""},
		{"POST", apps + "/statefulsets", "", set("orphans", "two", ""), rules.Restart},
		{"POST", apps + "/statefulsets", "", set("orphans", "one", ""), ""},
		{"DELETE", core + "/pods/ready", "", "", rules.Restart},
		{"POST", core + "/pods/ready/eviction", "", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"ready"}}`, rules.Restart},
		{"DELETE", core + "/pods?labelSelector=app%3Dready", "", "", rules.Restart},
		{"DELETE", core + "/pods?labelSelector=app%3Didle", "", "", ""},
		{"DELETE", core + "/pods/unready", "", "", ""},
		{"DELETE", core + "/persistentvolumeclaims/data", "", "", rules.DeleteData},
		{"DELETE", core, "", "", rules.DeleteData},
	} {
		code, body := p.do(c.method, c.path, c.body, "Content-Type", cmp.Or(c.contentType, "application/json"))
		if c.effect == "" {
			assert.Less(t, code, http.StatusMultipleChoices, "%s %s: %s", c.method, c.path, body)
		} else {
			assert.Contains(t, body, "rule "+string(c.effect)+" of", "%s %s", c.method, c.path)
		}
	}
	_, body := p.do("DELETE", core+"/pods/absent", "", "Authorization", "Bearer "+env.Token(t, m.ns, "blind"))
	assert.Contains(t, body, "rule Restart of", "an effect that cannot be found out")
}

// The secrets "child" and "grandchild" belong to "top", and "grouped" has the label that names it.
func (m *mesh) addFamily() {
	parent := m.addSecret("top", "tier", "gold")
	for _, name := range []string{"child", "grandchild"} {
		var err error
		parent, err = m.admin.CoreV1().Secrets(m.ns).Create(m.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Name: name, OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, corev1.SchemeGroupVersion.WithKind("Secret"))},
		}}, metav1.CreateOptions{})
		require.NoError(m.t, err)
	}
	m.addSecret("grouped", "family", "top")
	m.addSecret("other")
}

func TestRulesGoByOwners(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	m.addFamily()
	for refused, owners := range map[string]rules.OwnerMatch{
		"top child grandchild grouped": {Kinds: []string{"Secret"}, Names: []string{"t*"}},
		"top child grandchild":         {Selector: "tier=gold"},
		"grouped":                      {Kinds: []string{"Secret.example.com"}},
		"":                             {Names: []string{"child"}},
	} {
		m.guard([]rules.BreakerRule{{Name: "r", Action: rules.Deny, Match: anyCall(rules.Match{Owners: []rules.OwnerMatch{owners}, OwnerLabel: "family"})}}, p)
		var found []string
		for _, name := range strings.Fields("top child grandchild grouped other") {
			if code, _ := p.do("PATCH", p.secretsPath()+"/"+name, `{}`, "Content-Type", mergePatch); code == http.StatusForbidden {
				found = append(found, name)
			}
		}
		assert.Equal(t, refused, strings.Join(found, " "))
	}
}

func TestAnUnpausedOwnerIsDeliveredAgainAndNothingElseIs(t *testing.T) {
	t.Parallel()
	for _, format := range []string{protobuf, "application/json"} {
		m := newMesh(t)
		p := m.startPod(ledger.Pod{})
		m.addFamily()
		secrets := p.clientFor(format).CoreV1().Secrets(m.ns)
		listed, err := secrets.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		w, err := secrets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: listed.ResourceVersion})
		require.NoError(t, err)
		m.guard([]rules.BreakerRule{{Name: "r", Action: rules.Deny, Match: anyCall(rules.Match{Owners: []rules.OwnerMatch{{Names: []string{"top"}}}})}}, p)
		require.Error(t, secrets.Delete(t.Context(), "child", metav1.DeleteOptions{}))
		m.guard(nil, p)

		var names []string
		var last *corev1.Secret
		for range 2 {
			event := next(t, w)
			last = event.Object.(*corev1.Secret)
			stored, err := m.admin.CoreV1().Secrets(m.ns).Get(t.Context(), last.Name, metav1.GetOptions{})
			require.NoError(t, err)
			require.Equal(t, watch.Modified, event.Type)
			require.Equal(t, stored.ObjectMeta, last.ObjectMeta)
			names = append(names, last.Name)
		}
		require.ElementsMatch(t, []string{"child", "top"}, names)

		// From that old version, the apiserver would send the younger secrets again.
		w.Stop()
		w, err = secrets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: last.ResourceVersion})
		require.NoError(t, err)
		m.addSecret("news")
		require.Equal(t, "news", next(t, w).Object.(*corev1.Secret).Name)
		w.Stop()
	}
}
