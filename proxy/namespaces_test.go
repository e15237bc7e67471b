package proxy_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const droppedSecrets = `ctrlmesh_proxy_filtered_objects_total{group="",resource="secrets"} `

// publishNamespaces plays the manager.
func (m *mesh) publishNamespaces(known ledger.Namespaces) {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: ledger.NamespacesConfigMapName}, Data: known.Encode()}
	_, err := m.admin.CoreV1().ConfigMaps(m.ns).Create(m.t.Context(), configMap, metav1.CreateOptions{})
	require.NoError(m.t, err)
}

// tenant makes a namespace of the given one of two shards, with a Secret of its name that is labelled for this test.
func (m *mesh) tenant(shard int, name string) string {
	name = nameIn(shard, m.ns+"-"+name)
	_, err := m.admin.CoreV1().Namespaces().Create(m.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(m.t, err)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"test": m.ns}}}
	_, err = m.admin.CoreV1().Secrets(name).Create(m.t.Context(), secret, metav1.CreateOptions{})
	require.NoError(m.t, err)
	return name
}

func (m *mesh) tenantSecretsPath() string { return "/api/v1/secrets?labelSelector=test%3D" + m.ns }

// tenantSecrets returns the namespaces whose Secrets the pod sees.
func (p *pod) tenantSecrets(query string) []string {
	code, body := p.do(http.MethodGet, p.tenantSecretsPath()+query, "")
	require.Equal(p.t, http.StatusOK, code, body)
	return p.tenantsIn(body)
}

// tenantsIn returns the namespaces that a response mentions.
func (m *mesh) tenantsIn(body string) (namespaces []string) {
	for _, name := range namesIn(body) {
		namespaces = append(namespaces, m.ns+"-"+name)
	}
	return namespaces
}

func TestTheApiserverLeavesOutOtherShardsNamespaces(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	mine, shared, theirs := m.tenant(0, "a-mine"), m.tenant(1, "b-theirs"), m.tenant(1, "c-theirs")
	m.publishNamespaces(ledger.Namespaces{Resources: []string{"secrets"}, Names: []string{mine, shared, theirs, "x&fieldSelector=", "a,metadata.name=b"}})
	p := m.startPod(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "secrets", Shared: []string{shared}}), "0"))

	for _, query := range []string{"", "&limit=5", "&fieldSelector=type%3DOpaque"} {
		assert.Equal(t, []string{mine, shared}, p.tenantSecrets(query), query)
	}
	for _, query := range []string{"&watch=1", "&watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"} {
		resp := p.open(http.MethodGet, m.tenantSecretsPath()+query, "")
		m.modify("/api/v1/namespaces/" + mine + "/secrets/" + mine)
		assert.Equal(t, []string{mine, shared}, m.tenantsIn(initialEvents(t, resp)), query)
	}
	assert.Empty(t, p.tenantSecrets("&fieldSelector=type%3Dother"), "the caller's selector is kept")
	assert.Contains(t, p.metrics(), droppedSecrets+"0\n")

	t.Log("namespaces that the list does not have yet reach their owner, and no other")
	later := m.tenant(0, "d-mine")
	m.tenant(1, "e-theirs")
	assert.Equal(t, []string{mine, shared, later}, p.tenantSecrets(""))
	assert.Contains(t, p.metrics(), droppedSecrets+"1\n")

	code, _ := p.do(http.MethodGet, "/api/v1/secrets?fieldSelector=nonsense%3D1", "")
	assert.Equal(t, http.StatusBadRequest, code)
	p.tenantSecrets("")
	assert.Contains(t, p.metrics(), droppedSecrets+"2\n", "a mistake of the caller's does not switch the selector off")
}

func TestTheHeaviestNamespacesFitTheSelector(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	known := ledger.Namespaces{Resources: []string{"secrets"}}
	for i := range 2000 {
		known.Names = append(known.Names, nameIn(1, fmt.Sprint("empty-", i)))
	}
	known.Names = append(known.Names, m.tenant(1, "a-theirs"))
	m.publishNamespaces(known)
	p := m.startPod(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "secrets"}), "0"))
	for range 3 {
		assert.Empty(t, p.tenantSecrets(""))
		assert.Contains(t, p.metrics(), droppedSecrets+"1\n", "it is sent once, and left out from then on")
	}
}

// The manager lists only namespaced resources. Nodes stand in for a server that refuses the selector.
func TestARejectedSelectorIsLeftOut(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.publishNamespaces(ledger.Namespaces{Resources: []string{"nodes"}, Names: []string{nameIn(1, "theirs")}})
	p := m.startPod(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "nodes"}), "0"))
	for range 2 {
		code, body := p.do(http.MethodGet, "/api/v1/nodes", "")
		assert.Equal(t, http.StatusOK, code, body)
	}
}

func TestWithdrawingTheLabelBringsHiddenObjectsBack(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	hidden := m.addSecret(nameIn(0, "a-mine"), ownership.NameSlotLabel, "1").Name
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	_, body := p.do(http.MethodGet, m.secretsPath(), "")
	require.Empty(t, namesIn(body))
	resp := p.open(http.MethodGet, m.secretsPath()+"?watch=1", "")

	p.reassign(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "secrets", ByName: true}), "0"))
	assert.Contains(t, firstEvent(t, resp), expired, "the informer must list again")
	_, body = p.do(http.MethodGet, m.secretsPath(), "")
	assert.Equal(t, []string{hidden}, namesIn(body))
}
