package proxy_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func TestCacheFilters(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	admin := m.admin.CoreV1().Secrets(m.ns)
	apply := func(name string, kind corev1.SecretType, labels map[string]string) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Type: kind, Data: map[string][]byte{"k": []byte("v")}}
		_, err := admin.Create(ctx, secret, metav1.CreateOptions{FieldManager: "owner"})
		require.NoError(t, err)
	}
	used, release := nameIn(0, "a-mine"), nameIn(0, "b-theirs")
	apply(used, corev1.SecretTypeOpaque, map[string]string{"team": "blue"})
	apply(release, "helm.sh/release.v1", map[string]string{"team": "blue"})
	apply(nameIn(0, "c-theirs"), corev1.SecretTypeOpaque, map[string]string{"team": "blue", "unused": ""})
	apply(nameIn(0, "d-theirs"), corev1.SecretTypeOpaque, nil)

	for _, entry := range []ledger.Pod{{}, m.granted(layoutOf(2, noLock, secretsByName), "0")} {
		p := m.newPod(entry)
		p.opts.Filters = rules.Filters{
			"a": {{APIGroups: []string{""}, Resources: []string{"secrets", "configmaps"}, FieldSelector: "type!=helm.sh/release.v1"}},
			"b": {{APIGroups: []string{""}, Resources: []string{"secrets"}, LabelSelector: "!unused"}, {APIGroups: []string{"*"}, Resources: []string{"*"}, StripManagedFields: true}},
		}
		p.start()
		p.awaitReady()
		for name, contentType := range encodings {
			secrets, own := p.clientFor(contentType).CoreV1().Secrets(m.ns), metav1.ListOptions{LabelSelector: "team"}
			want, err := secrets.Get(ctx, used, metav1.GetOptions{})
			require.NoError(t, err)
			require.NotEmpty(t, want.ManagedFields, "a GET is left alone")
			want.ManagedFields = nil
			list, err := secrets.List(ctx, own)
			require.NoError(t, err)
			require.Equal(t, []corev1.Secret{*want}, list.Items, name)
			w, err := secrets.Watch(ctx, own)
			require.NoError(t, err)
			require.Equal(t, want, next(t, w).Object, name)

			list.Items[0].Annotations = map[string]string{"by": name + p.uid}
			updated, err := secrets.Update(ctx, &list.Items[0], metav1.UpdateOptions{})
			require.NoError(t, err)
			assert.True(t, slices.ContainsFunc(updated.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
				return entry.Manager == "owner" && strings.Contains(entry.FieldsV1.String(), `"f:k"`)
			}), "an update from a stripped copy keeps who owns what")
			assert.Empty(t, next(t, w).Object.(*corev1.Secret).ManagedFields, name)
			w.Stop()
		}
		code, _ := p.do(http.MethodGet, p.secretsPath()+"/"+release, "")
		assert.Equal(t, http.StatusOK, code)
		_, body := p.do(http.MethodGet, p.secretsPath()+"?labelSelector=team", "", "Accept", asTable)
		assert.Equal(t, []string{used}, namesIn(body))
		code, body = p.do(http.MethodGet, "/api/v1/namespaces/"+m.ns+"/configmaps?pretty=1", "")
		assert.Equal(t, http.StatusOK, code, "ConfigMaps have no type, and are listed all the same")
		assert.NotContains(t, body, "managedFields")
		assert.Contains(t, p.metrics(), `ctrlmesh_proxy_cache_filter_reads_total{accepted="false",group="",resource="configmaps"} 1`)
	}
}

func (m *mesh) startFiltered(rule rules.FilterRule) *pod {
	rule.APIGroups, rule.Resources = []string{""}, []string{"secrets"}
	p := m.newPod(ledger.Pod{})
	p.opts.Filters = rules.Filters{"narrow": {rule}}
	p.start()
	p.awaitReady()
	return p
}

func TestWhatWasAppliedKeepsItsManagedFields(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	m.addSecret("applied", "updated-by", "another")
	data := map[string][]byte{"k": []byte("v")}
	want, err := m.admin.CoreV1().Secrets(m.ns).Apply(ctx, applyv1.Secret("applied", m.ns).WithData(data), metav1.ApplyOptions{FieldManager: "owner"})
	require.NoError(t, err)
	require.Len(t, want.ManagedFields, 2)
	p := m.startFiltered(rules.FilterRule{StripManagedFields: true})
	for name, contentType := range encodings {
		secrets := p.clientFor(contentType).CoreV1().Secrets(m.ns)
		list, err := secrets.List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		assert.Equal(t, want.ManagedFields, list.Items[0].ManagedFields, name)
		w, err := secrets.Watch(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		assert.Equal(t, want.ManagedFields, next(t, w).Object.(*corev1.Secret).ManagedFields, name)
		w.Stop()
	}
}

func TestAFilterThatHidesWhatTheOperatorCreatesIsReported(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	p := m.startFiltered(rules.FilterRule{LabelSelector: "cached"})
	secrets := p.clientFor(runtime.ContentTypeJSON).CoreV1().Secrets(m.ns)
	_, err := secrets.List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	_, err = secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "seen", Labels: map[string]string{"cached": "yes"}}}, metav1.CreateOptions{})
	require.NoError(t, err)
	m.addSecret("unseen")
	await(t, "the report", func() bool {
		_, err = secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "unseen"}}, metav1.CreateOptions{})
		require.ErrorContains(t, err, "already exists")
		return len(p.ack().Hidden) > 0
	})
	assert.Equal(t, []string{"secrets " + m.ns + "/unseen"}, slices.Collect(maps.Values(p.ack().Hidden)))
}
