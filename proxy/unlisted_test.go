package proxy_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

func (m *mesh) configMapsPath() string { return "/api/v1/namespaces/" + m.ns + "/configmaps" }

// addOwnedConfigMap creates a ConfigMap whose controller is of a kind and name, or that has none if the kind is "".
func (m *mesh) addOwnedConfigMap(name, ownerKind, ownerName string) {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"of": ownerName}}}
	if ownerKind != "" {
		configMap.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: ownerKind, Name: ownerName, UID: "1", Controller: new(true)}}
	}
	_, err := m.admin.CoreV1().ConfigMaps(m.ns).Create(m.t.Context(), configMap, metav1.CreateOptions{})
	require.NoError(m.t, err)
}

func TestAnUnlistedChildOfAnotherShardIsNotDeleted(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	own, other := nameIn(0, "parent"), nameIn(1, "parent")
	m.addOwnedConfigMap("mine", "Secret", own)
	m.addOwnedConfigMap("also-mine", "Secret", own)
	m.addOwnedConfigMap("theirs", "Secret", other)
	m.addOwnedConfigMap("grandchild", "ConfigMap", "theirs")
	m.addOwnedConfigMap("nobodys", "", "")
	m.addOwnedConfigMap("circular", "ConfigMap", "circular")
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	for _, c := range []struct {
		path string
		want int
	}{
		{"/theirs", http.StatusForbidden},
		{"/grandchild", http.StatusForbidden},
		{"", http.StatusForbidden},
		{"?labelSelector=of%3D" + other, http.StatusForbidden},
		{"/mine", http.StatusOK},
		{"?labelSelector=of%3D" + own, http.StatusOK},
		{"/nobodys", http.StatusOK},
		{"/circular", http.StatusOK},
		{"/absent", http.StatusNotFound},
	} {
		code, body := p.do(http.MethodDelete, m.configMapsPath()+c.path, "")
		assert.Equal(t, c.want, code, "%s: %s", c.path, body)
	}
	code, body := p.do(http.MethodPatch, m.configMapsPath()+"/theirs", "{}", "Content-Type", mergePatch)
	assert.Equal(t, http.StatusOK, code, "only deletes are refused: %s", body)
	refusal := p.awaitAck("the refusal", func(ack answer) bool { return len(ack.Refusals) > 0 }).Refusals[0]
	assert.Equal(t, "configmaps", refusal.Resource)
	assert.Contains(t, refusal.Example, `shard "1"`)
}

func TestAnUnlistedObjectInAnotherShardsNamespaceIsNotDeleted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		resource ownership.Resource
		ownsIt   bool
		want     int
	}{
		"another shard's namespace": {ownership.Resource{Resource: "secrets"}, false, http.StatusForbidden},
		"its own":                   {ownership.Resource{Resource: "secrets"}, true, http.StatusOK},
		"a shared one":              {ownership.Resource{Resource: "secrets", Shared: []string{"*"}}, false, http.StatusOK},
		"one that is split":         {secretsByName, false, http.StatusOK},
	} {
		m := newMesh(t)
		m.addOwnedConfigMap("child", "", "")
		shard := map[bool]string{true: "0", false: "1"}[c.ownsIt == (ownership.Slot(m.ns)%2 == 0)]
		p := m.startPod(m.granted(layoutOf(2, noLock, c.resource), shard))
		code, body := p.do(http.MethodDelete, m.configMapsPath()+"/child", "")
		assert.Equal(t, c.want, code, "%s: %s", name, body)
	}
}
