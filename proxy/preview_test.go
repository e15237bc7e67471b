package proxy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	protoserializer "k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

func (m *mesh) startCopy(spec preview.Spec, setup ...preview.Setup) *pod {
	p := m.newPod(ledger.Pod{Wait: true}) // which a copy does not read
	spec.Key, spec.DryRunGroups = "key", []string{"", "policy", "apps", "rbac.authorization.k8s.io", m.ns + ".test"}
	p.opts.Preview = &spec
	p.start()
	p.prepare(setup...)
	p.awaitReady()
	return p
}

func (p *pod) prepare(setup ...preview.Setup) {
	text, err := json.Marshal(append(setup, preview.Setup{})[0])
	require.NoError(p.t, err)
	resp, err := http.Post("http://"+p.proxy.LocalAddr()+preview.Path, "application/json", bytes.NewReader(text))
	require.NoError(p.t, err)
	require.Equal(p.t, http.StatusOK, resp.StatusCode, readAll(p.t, resp))
}

func (p *pod) report() (report preview.Report) {
	code, text := p.page(p.proxy.LocalAddr(), preview.Path)
	require.Equal(p.t, http.StatusOK, code, text)
	require.NoError(p.t, json.Unmarshal([]byte(text), &report))
	return report
}

// spelling is one way to ask for a write to the pod "target", or for a new pod.
type spelling struct {
	method, path, contentType, body string
	want                            preview.Action
}

func spellings(t *testing.T) map[string]spelling {
	const (
		jsonType, protoType, cborType = "application/json", "application/vnd.kubernetes.protobuf", "application/cbor"
		label                         = `{"metadata":{"labels":{"a":"b"}}}`
	)
	pod := func(name string) *corev1.Pod {
		return &corev1.Pod{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"a": "b"}},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "image"}}},
		}
	}
	eviction := &policyv1.Eviction{TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: metav1.ObjectMeta{Name: "target"}}
	options := &metav1.DeleteOptions{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}, GracePeriodSeconds: new(int64(0))}
	all := map[string]spelling{
		"merge patch":            {"PATCH", "/target", "application/merge-patch+json", label, preview.Change},
		"strategic patch":        {"PATCH", "/target", "application/strategic-merge-patch+json", label, preview.Change},
		"JSON patch":             {"PATCH", "/target", "application/json-patch+json", `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`, preview.Change},
		"status":                 {"PATCH", "/target/status", "application/merge-patch+json", `{"status":{"message":"m"}}`, preview.Change},
		"ephemeral containers":   {"PATCH", "/target/ephemeralcontainers", "application/merge-patch+json", `{"spec":{"ephemeralContainers":[{"name":"e","image":"i"}]}}`, preview.Change},
		"a query with a ;":       {"PATCH", "/target?a=b;dryRun=All", "application/merge-patch+json", label, preview.Change},
		"a final slash":          {"PATCH", "/target/", "application/merge-patch+json", label, preview.Change},
		"binding":                {"POST", "/target/binding", jsonType, `{"metadata":{"name":"target"},"target":{"name":"node"}}`, preview.Untried},
		"delete":                 {"DELETE", "/target", jsonType, "", preview.Delete},
		"deletecollection":       {"DELETE", "", jsonType, "", preview.Delete},
		"YAML create":            {"POST", "", "application/yaml", "{metadata: {generateName: new-}, spec: {containers: [{name: c, image: i}]}}", preview.Create},
		"delete, dryRun ignored": {"DELETE", "/target?dryRun=All", jsonType, "{}", preview.Delete},
	}
	for contentType, encode := range map[string]func(runtime.Object) ([]byte, error){
		jsonType: func(object runtime.Object) ([]byte, error) { return json.Marshal(object) },
		cborType: func(object runtime.Object) ([]byte, error) { return cbor.Marshal(object) },
		protoType: func(object runtime.Object) ([]byte, error) {
			return runtime.Encode(protoserializer.NewSerializer(scheme.Scheme, scheme.Scheme), object)
		},
	} {
		add := func(name, method, path, contentType string, object runtime.Object, want preview.Action) {
			body, err := encode(object)
			require.NoError(t, err)
			all[name+" as "+contentType] = spelling{method, path, contentType, string(body), want}
		}
		add("create", "POST", "", contentType, pod("new"), preview.Create)
		add("update", "PUT", "/target", contentType, pod("target"), preview.Change)
		add("delete with a body", "DELETE", "/target", contentType, options, preview.Delete)
		add("deletecollection with a body", "DELETE", "", contentType, options, preview.Delete)
		add("eviction", "POST", "/target/eviction", contentType, eviction, preview.Delete)
		if apply, ok := map[string]string{jsonType: "application/apply-patch+yaml", cborType: "application/apply-patch+cbor"}[contentType]; ok {
			add("apply", "PATCH", "/target?fieldManager=m", apply, pod("target"), preview.Change)
			add("apply that creates", "PATCH", "/new?fieldManager=m", apply, pod("new"), preview.Create)
		}
	}
	return all
}

// Each spelling also goes through an ordinary sidecar, where it must be stored: otherwise the test would prove nothing.
func TestACopyStoresNothing(t *testing.T) {
	t.Parallel()
	env := testenv.New(testenv.WithFlag("feature-gates", "CBORServingAndStorage=true"))
	t.Cleanup(func() { require.NoError(t, env.Stop()) })
	for name, s := range spellings(t) {
		t.Run(name, func(t *testing.T) {
			m := newMeshOn(t, env)
			pods := m.admin.CoreV1().Pods(m.ns)
			_, err := pods.Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "target"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "image"}}},
			}, metav1.CreateOptions{})
			require.NoError(t, err)
			stored := func() []corev1.Pod {
				list, err := pods.List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				return list.Items
			}
			before, path := stored(), "/api/v1/namespaces/"+m.ns+"/pods"+s.path

			p := m.startCopy(preview.Spec{})
			_, answer := p.do(s.method, path, s.body, "Content-Type", s.contentType)
			require.Equal(t, before, stored())
			findings := p.report().Findings
			require.Len(t, findings, 1, answer)
			require.Equal(t, s.want, findings[0].Action, findings)

			_, answer = m.startPod(ledger.Pod{}).do(s.method, path, s.body, "Content-Type", s.contentType)
			require.NotEqual(t, before, stored(), answer)
		})
	}
}

func TestACopySendsNothingThatMayIgnoreADryRun(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startCopy(preview.Spec{})
	namespaced := "/namespaces/" + m.ns
	calls := [][2]string{
		{"POST", "/apis/aggregated.example.com/v1" + namespaced + "/things"},
		{"GET", "/api/v1" + namespaced + "/pods/a/exec"},
		{"POST", "/api/v1" + namespaced + "/pods/b/attach"},
		{"GET", "/api/v1" + namespaced + "/pods/c/portforward"},
		{"GET", "/api/v1" + namespaced + "/services/d/proxy/delete-everything"},
		{"GET", "/api/v1/nodes/e/proxy/run"},
		{"PUT", "/debug/flags/v"},
	}
	for _, call := range calls {
		code, text := p.do(call[0], call[1], "{}")
		assert.Equal(t, http.StatusForbidden, code, call)
		assert.Contains(t, text, "ctrlmesh: ", call)
	}
	require.Len(t, p.report().Findings, len(calls))

	_, err := p.client.CoreV1().Events(m.ns).Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: "e"}, InvolvedObject: corev1.ObjectReference{Namespace: m.ns}}, metav1.CreateOptions{})
	require.NoError(t, err)
	events, err := m.admin.CoreV1().Events(m.ns).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Empty(t, events.Items)
	code, text := p.do("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}")
	require.Equal(t, http.StatusCreated, code)
	require.Contains(t, text, ":operator")
}

func TestACopyLeadsAtOnceAndLeavesTheRealLockAlone(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	real, err := m.admin.CoordinationV1().Leases(m.ns).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "leader"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("live")},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = m.admin.CoreV1().ConfigMaps(m.ns).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "leader", Annotations: map[string]string{election.RecordAnnotation: `{"holderIdentity":"live"}`}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	p := m.startCopy(preview.Spec{})

	leases := "/apis/coordination.k8s.io/v1/namespaces/" + m.ns + "/leases"
	for _, path := range []string{leases, "/api/v1/namespaces/" + m.ns + "/configmaps"} {
		code, _ := p.do("GET", path+"/leader", "")
		require.Equal(t, http.StatusNotFound, code)
		code, _ = p.do("POST", path, `{"metadata":{"name":"leader"},"spec":{"holderIdentity":"copy"}}`)
		require.Equal(t, http.StatusCreated, code)
		p.do("PATCH", path+"/leader", `{"spec":{"leaseDurationSeconds":7}}`, "Content-Type", "application/merge-patch+json")
		_, text := p.do("GET", path+"/leader", "")
		require.Contains(t, text, `"holderIdentity":"copy","leaseDurationSeconds":7`)
	}
	renewed, err := p.client.CoordinationV1().Leases(m.ns).Update(t.Context(), &coordinationv1.Lease{ObjectMeta: real.ObjectMeta}, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.NotEqual(t, real.ResourceVersion, renewed.ResourceVersion)
	after, err := m.admin.CoordinationV1().Leases(m.ns).Get(t.Context(), "leader", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, real, after)
	report := p.report()
	require.Len(t, report.Held, 2)
	require.Empty(t, report.Findings)
}

func TestACopyHasItsShardsViewAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	own, other := m.addSecret(nameIn(0, "own")), m.addSecret(nameIn(1, "other"))
	p := m.startCopy(preview.Spec{Layout: layoutOf(2, noLock, secretsByName), Shard: "0"})
	secrets := p.client.CoreV1().Secrets(m.ns)
	list, err := secrets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, list.Items, 1)

	own.Data, own.Annotations = map[string][]byte{"password": []byte("hunter2")}, map[string]string{"copy": "hunter2"}
	_, err = secrets.Update(t.Context(), own, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.ErrorContains(t, secrets.Delete(t.Context(), other.Name, metav1.DeleteOptions{}), "belongs to shard")
	found := p.report().Findings
	slices.Reverse(found)
	for i := range found[0].Fields {
		found[0].Fields[i].Digest = ""
	}
	require.Equal(t, []preview.Finding{
		{Action: preview.Change, Object: preview.Object{Resource: "secrets", Namespace: m.ns, Name: own.Name}, Fields: []preview.Field{
			{Path: "data.password", New: preview.Hidden}, {Path: "metadata.annotations.copy", New: preview.Hidden},
		}},
		{Action: preview.Refuse, Object: preview.Object{Resource: "secrets", Namespace: m.ns, Name: other.Name}, Message: `it belongs to shard "1", and this pod serves shard "0"`},
	}, found)
	code, _ := p.adminPage(preview.Path + "?key=key")
	require.Equal(t, http.StatusNotFound, code, "the findings are served on loopback only")
}

func TestACopyThatLoopsIsReportedOnce(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.addSecret("looping")
	p := m.startCopy(preview.Spec{})
	// Reads beside the writes show the race detector whether the two share anything.
	reading, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	readers.Go(func() {
		for reading.Err() == nil {
			_, err := p.client.CoreV1().Secrets(m.ns).Get(t.Context(), "looping", metav1.GetOptions{})
			assert.NoError(t, err)
		}
	})
	for i := range 100 {
		p.do("PATCH", m.secretsPath()+"/looping", fmt.Sprintf(`{"metadata":{"labels":{"n":"%d"}}}`, i), "Content-Type", "application/merge-patch+json")
	}
	report := p.report()
	require.Len(t, report.Findings, 2)
	require.Equal(t, preview.Loop, report.Findings[0].Action)
	require.Equal(t, `"99"`, report.Findings[1].Fields[0].New)
}

func TestCopiesAreComparedByAllOfAValue(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.addSecret("long")
	digest := func(end string) string {
		p := m.startCopy(preview.Spec{})
		p.do("PATCH", m.secretsPath()+"/long", `{"stringData":{"a":"`+strings.Repeat("x", 5000)+end+`"}}`, "Content-Type", "application/merge-patch+json")
		return p.report().Findings[0].Fields[0].Digest
	}
	require.Equal(t, digest("1"), digest("1"))
	require.NotEqual(t, digest("1"), digest("2"))
}
