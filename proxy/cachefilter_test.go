package proxy_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func TestCacheFilters(t *testing.T) {
	t.Parallel()
	m, ctx := newMesh(t), t.Context()
	admin := m.admin.CoreV1().Secrets(m.ns)
	apply := func(name string, kind corev1.SecretType, labels map[string]string) {
		_, err := admin.Apply(ctx, applyv1.Secret(name, m.ns).WithType(kind).WithLabels(labels).WithData(map[string][]byte{"k": []byte("v")}), metav1.ApplyOptions{FieldManager: "owner"})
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
			owned, err := applyv1.ExtractSecret(updated, "owner")
			require.NoError(t, err)
			assert.Equal(t, want.Data, owned.Data, "an update from a stripped copy keeps who owns what")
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
