package proxy_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func callsOn(selector string, verbs ...string) rules.Match {
	return rules.Match{Resources: []rules.ResourceMatch{{Resources: []string{"secrets", "pods", "pods/*"}, Verbs: verbs, ObjectSelector: selector}}}
}

func TestRulesGoByTheObjectsLabels(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	m.guard([]rules.BreakerRule{
		{Name: "protected", Action: rules.Deny, Match: callsOn("protected")},
		{Name: "temporary", Action: rules.Allow, Match: callsOn("temporary", "delete")},
		{Name: "deletes", Action: rules.Trip, Rate: perHour(1), Shared: true, Match: calls("secrets", "delete")},
	}, p)
	m.addSecret("kept", "protected", "")
	for _, name := range []string{"a", "b"} {
		m.addSecret("temporary-"+name, "temporary", "")
		m.addSecret(name)
	}
	const labelled = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"new","labels":{"protected":""}}}`
	for _, c := range []struct {
		method, path, contentType, body string
		want                            int
	}{
		{"GET", "", "", "", http.StatusOK},
		{"GET", "/kept", "", "", http.StatusForbidden},
		{"DELETE", "/kept", "", "", http.StatusForbidden},
		{"PATCH", "/kept", mergePatch, `{"metadata":{"labels":null}}`, http.StatusForbidden},
		{"POST", "", "", labelled, http.StatusForbidden},
		{"PATCH", "/new?fieldManager=t", applyPatch, labelled, http.StatusForbidden},
		{"DELETE", "", "", "", http.StatusForbidden},
		{"PATCH", "/plain?fieldManager=t", applyPatch, secretJSON("plain"), http.StatusCreated},
		{"PATCH", "/absent", mergePatch, `{}`, http.StatusNotFound},
		{"DELETE", "/temporary-a", "", "", http.StatusOK},
		{"DELETE", "/a", "", "", http.StatusOK},
		{"DELETE", "/b", "", "", http.StatusForbidden},
		{"DELETE", "/temporary-b?propagationPolicy=Orphan", "", "", http.StatusOK},
	} {
		code, body := p.do(c.method, p.secretsPath()+c.path, c.body, "Content-Type", cmp.Or(c.contentType, "application/json"))
		require.Equal(t, c.want, code, "%s %s: %s", c.method, c.path, body)
		if strings.Contains(c.path, "Orphan") {
			assert.Contains(t, body, `"finalizers":["orphan"]`, "the options in the URL must survive")
		}
	}
	lease, err := m.admin.CoordinationV1().Leases(m.ns).Get(t.Context(), rules.BudgetLeaseName(guardUID), metav1.GetOptions{})
	require.NoError(t, err)
	spent := rules.DecodeSpent(lease.Annotations)
	require.Len(t, spent, 1)
	assert.Equal(t, rules.Spend{Time: spent[0].Time, Rule: "deletes", Pod: "pod-uid-0", Verb: "delete", Resource: "secrets", Namespace: m.ns, Name: "a"}, spent[0])

	// This account can read no labels.
	m.addSecret("temporary-c", "temporary", "")
	blind := []string{"Authorization", "Bearer " + env.Token(t, m.ns, "blind")}
	_, body := p.do(http.MethodDelete, p.secretsPath()+"/temporary-c", "", blind...)
	assert.Contains(t, body, "rule protected of", "a Deny matches")
	m.editGuard(func(b *rules.Breaker) { b.Rules = b.Rules[1:] }, p)
	_, body = p.do(http.MethodDelete, p.secretsPath()+"/temporary-c", "", blind...)
	assert.Contains(t, body, "rule deletes of", "an Allow does not")
}

// A Delay fault holds each write between the look at its object and the apiserver, and the object changes meanwhile.
func TestALabelThatComesLateStillProtects(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	p := m.startPod(ledger.Pod{})
	pods, admin := p.clientFor(protobuf).CoreV1().Pods(m.ns), m.admin.CoreV1().Pods(m.ns)
	victim := func(name string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "c"}}}}
	}
	patch := func(kind types.PatchType, body string) func(string) error {
		return func(name string) error {
			_, err := pods.Patch(ctx, name, kind, []byte(body), metav1.PatchOptions{FieldManager: "t"})
			return err
		}
	}
	writes := map[string]func(name string) error{
		"delete": func(name string) error { return pods.Delete(ctx, name, metav1.DeleteOptions{}) },
		"evict": func(name string) error {
			return pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
		},
		"status": func(name string) error {
			_, err := pods.UpdateStatus(ctx, victim(name), metav1.UpdateOptions{})
			return err
		},
		"merge":     patch(types.MergePatchType, `{"metadata":{"annotations":{"a":"b"}}}`),
		"strategic": patch(types.StrategicMergePatchType, `{"spec":{"activeDeadlineSeconds":9}}`),
		"json":      patch(types.JSONPatchType, `[{"op":"add","path":"/spec/activeDeadlineSeconds","value":9}]`),
		"apply":     patch(types.ApplyYAMLPatchType, "apiVersion: v1\nkind: Pod\nspec: {activeDeadlineSeconds: 9}"),
	}
	m.guard([]rules.BreakerRule{{Name: "protected", Action: rules.Deny, Match: callsOn("protected")}}, p)
	for _, label := range []string{"protected", "harmless"} {
		for kind, write := range writes {
			name := kind + "-" + label
			_, err := admin.Create(ctx, victim(name), metav1.CreateOptions{})
			require.NoError(t, err)
			// The selector matches every pod here. It makes the proxy read the labels before it holds the write.
			p.inject(time.Hour, rules.Fault{Name: name, Match: callsOn("!unused"), Percent: 100, Effect: rules.Delay, Duration: time.Hour})
			answer := make(chan error, 1)
			go func() { answer <- write(name) }()
			await(t, "the write to be held", func() bool { return strings.Contains(p.metrics(), `fault="`+name+`",injection="chaos"} 1`) })
			_, err = admin.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:""}}}`, label), metav1.PatchOptions{})
			require.NoError(t, err)
			p.inject(time.Hour)
			if err := <-answer; label == "protected" {
				assert.True(t, apierrors.IsConflict(err), "%s: %v", name, err)
			} else {
				assert.NoError(t, err, name)
			}
		}
	}
}

func sharedRules(n int) (list []rules.BreakerRule) {
	for i := range n {
		list = append(list, rules.BreakerRule{Name: "rule-" + strconv.Itoa(i), Action: rules.Trip, Rate: perHour(100_000), Shared: true, Match: calls("secrets", "create")})
	}
	return list
}

func TestSharedRulesOfABreakerCostOneWrite(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	list := sharedRules(20)
	list[5].Shared, list[10].Rate = false, perHour(2)
	m.guard(list, p)
	leases, byName := m.admin.CoordinationV1().Leases(m.ns), "metadata.name="+rules.BudgetLeaseName(guardUID)
	before, err := leases.List(t.Context(), metav1.ListOptions{FieldSelector: byName})
	require.NoError(t, err)
	w, err := leases.Watch(t.Context(), metav1.ListOptions{FieldSelector: byName, ResourceVersion: before.ResourceVersion})
	require.NoError(t, err)
	defer w.Stop()

	require.Equal(t, 2, p.creates(3))
	for write := 1; write <= 3; write++ {
		budgets, err := rules.DecodeBudgets(next(t, w).Object.(metav1.Object).GetAnnotations())
		require.NoError(t, err)
		assert.InDelta(t, write, budgets.Rules["rule-0"].Spent, 0.1)
		assert.InDelta(t, min(write, 2), budgets.Rules["rule-19"].Spent, 0.1, "a rule after the one that refuses is not spent")
	}
}

func TestAnUpdateWithoutAVersionIsRefusedWhereTheAPIServerWouldRefuseIt(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	m.guard([]rules.BreakerRule{{Name: "protected", Action: rules.Deny, Match: rules.Match{Resources: []rules.ResourceMatch{{ObjectSelector: "protected"}}}}}, p)
	path := "/apis/ctrlmesh.dev/v1alpha1/namespaces/" + m.ns + "/circuitbreakers"
	const custom = `{"apiVersion":"ctrlmesh.dev/v1alpha1","kind":"CircuitBreaker","metadata":{"name":"a"},
		"spec":{"selector":{},"rules":[{"name":"a","action":"Deny"}]}}`
	code, body := p.do(http.MethodPost, path, custom)
	require.Equal(t, http.StatusCreated, code, body)
	code, body = p.do(http.MethodPut, path+"/a", custom)
	assert.Equal(t, http.StatusUnprocessableEntity, code, body)

	m.addSecret("a")
	code, body = p.do(http.MethodPut, m.secretsPath()+"/a", secretJSON("a"))
	assert.Equal(t, http.StatusOK, code, "a Secret may be overwritten: %s", body)
}
