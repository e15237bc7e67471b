package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

func secretJSON(name string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":%q}}`, name)
}

func (p *pod) createSecret(name string) (int, string) {
	return p.do(http.MethodPost, p.secretsPath(), secretJSON(name))
}

func TestFence(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName,
		ownership.Resource{Resource: "pods", ByName: true}, ownership.Resource{Resource: "namespaces"},
		ownership.Resource{Resource: "limitranges", Write: ownership.WritePrimary}), "1"))
	mine, theirs, absent := m.addSecret(nameIn(1, "a")).Name, m.addSecret(nameIn(0, "a")).Name, nameIn(0, "absent")
	secrets, pods := m.secretsPath(), "/api/v1/namespaces/"+m.ns+"/pods/"
	eviction := `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"` + absent + `"}`
	const refused = http.StatusForbidden
	for _, c := range []struct {
		name, method, path, contentType, body string
		want                                  int
	}{
		{"update", "PUT", secrets + "/" + theirs, "", secretJSON(theirs), refused},
		{"patch", "PATCH", secrets + "/" + theirs, mergePatch, `{}`, refused},
		{"apply", "PATCH", secrets + "/" + absent + "?fieldManager=t", applyPatch, secretJSON(absent), refused},
		{"delete", "DELETE", secrets + "/" + theirs, "", "", refused},
		{"escaped name", "DELETE", secrets + "/%61" + theirs[1:], "", "", refused},
		{"create", "POST", secrets, "", secretJSON(absent), refused},
		{"create in YAML", "POST", secrets, "application/yaml", "metadata: {name: " + absent + "}", refused},
		{"create with a repeated key", "POST", secrets, "", fmt.Sprintf(`{"metadata":{"name":%q,"name":%q}}`, nameIn(1, "b"), absent), refused},
		{"create that cannot be read", "POST", secrets, "", `{"metadata"`, http.StatusBadRequest},
		{"status", "PATCH", pods + absent + "/status", mergePatch, `{}`, refused},
		{"eviction", "POST", pods + absent + "/eviction", "", eviction + "}", refused},
		{"deletecollection", "DELETE", secrets, "", "", refused},
		{"a Namespace", "PATCH", "/api/v1/namespaces/" + absent, mergePatch, `{}`, refused},
		{"not the primary", "POST", "/api/v1/namespaces/" + m.ns + "/limitranges", "", `{"metadata":{"name":"a"}}`, refused},
		{"a dry run that its body undoes", "DELETE", secrets + "/" + theirs + "?dryRun=All", "", `{"gracePeriodSeconds":0}`, refused},

		{"dry-run create", "POST", secrets + "?dryRun=All", "", secretJSON(absent), http.StatusCreated},
		{"dry-run delete", "DELETE", secrets + "/" + theirs + "?dryRun=All", "", "", http.StatusOK},
		{"dry-run delete by its body", "DELETE", secrets + "/" + theirs, "", `{"dryRun":["All"]}`, http.StatusOK},
		{"dry-run eviction", "POST", pods + absent + "/eviction", "", eviction + `,"deleteOptions":{"dryRun":["All"]}}`, http.StatusNotFound},
		{"own create", "POST", secrets, "", secretJSON(nameIn(1, "c")), http.StatusCreated},
		{"own patch", "PATCH", secrets + "/" + mine, mergePatch, `{}`, http.StatusOK},
		{"own Namespace", "PATCH", "/api/v1/namespaces/" + nameIn(1, "absent"), mergePatch, `{}`, http.StatusNotFound},
		{"not sharded", "POST", "/api/v1/namespaces/" + m.ns + "/configmaps", "", `{"metadata":{"name":"a"}}`, http.StatusCreated},
	} {
		headers := []string{}
		if c.contentType != "" {
			headers = []string{"Content-Type", c.contentType}
		}
		code, body := p.do(c.method, c.path, c.body, headers...)
		if assert.Equal(t, c.want, code, "%s: %s", c.name, body) && code == refused {
			var status metav1.Status
			require.NoError(t, json.Unmarshal([]byte(body), &status))
			assert.Equal(t, 1, strings.Count(body, "\n"), "kube-rs reads errors line by line")
			if c.name != "deletecollection" {
				assert.Contains(t, status.Message, `it belongs to shard "0"`, c.name)
			}
		}
	}
	_, err := m.admin.CoreV1().Secrets(m.ns).Get(t.Context(), theirs, metav1.GetOptions{})
	require.NoError(t, err)
	_, err = p.clientFor(protobuf).CoreV1().Secrets(m.ns).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: absent}}, metav1.CreateOptions{})
	assert.True(t, apierrors.IsForbidden(err), err)
	assert.Contains(t, p.metrics(), `ctrlmesh_proxy_fenced_requests_total{group="",resource="pods/status"} 1`)
	ack := p.awaitAck("an unlisted write", func(ack answer) bool { return len(ack.UnlistedWrites) > 0 })
	assert.Equal(t, []string{"configmaps"}, ack.UnlistedWrites)
}

func TestGeneratedNamesFallToTheCreator(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(8, noLock, secretsByName), "5"))
	for _, contentType := range encodings {
		for _, prefix := range []string{"job-", strings.Repeat("x", 100)} {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix}, Data: map[string][]byte{"k": []byte("v")}}
			made, err := p.clientFor(contentType).CoreV1().Secrets(m.ns).Create(t.Context(), secret, metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Equal(t, 5, ownership.Slot(made.Name)%8)
			assert.Len(t, made.Name, min(len(prefix)+5, 63))
			assert.Equal(t, prefix, made.GenerateName)
			assert.Equal(t, secret.Data, made.Data)
		}
	}
}

func TestDeleteCollectionPassesInAnOwnNamespace(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	layout, owner := layoutOf(2, noLock, ownership.Resource{Resource: "secrets"}), ownership.Slot(m.ns)%2
	m.addSecret("a")
	code, body := m.startPod(m.granted(layout, fmt.Sprint(1-owner))).do(http.MethodDelete, m.secretsPath(), "")
	assert.Equal(t, http.StatusForbidden, code)
	assert.Contains(t, body, fmt.Sprintf(`belongs to shard \"%d\"`, owner))
	code, body = m.startPod(m.granted(layout, fmt.Sprint(owner))).do(http.MethodDelete, m.secretsPath(), "")
	assert.Equal(t, http.StatusOK, code)
	assert.Contains(t, body, `"name":"a"`)
}

func TestGrantIsTheIntersectionOfItsLayouts(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	half := m.granted(layoutOf(2, noLock, secretsByName), "0")
	entry := m.granted(layoutOf(1, noLock, secretsByName), "0")
	entry.Grant = append(entry.Grant, half.View)
	p := m.startPod(entry)
	code, body := p.createSecret(nameIn(1, "a"))
	assert.Equal(t, http.StatusForbidden, code)
	assert.Contains(t, body, "handover")
	code, _ = p.createSecret(nameIn(0, "a"))
	assert.Equal(t, http.StatusCreated, code)
}

func TestDelayedWriteIsDroppedWithItsClient(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.newPod(ledger.Pod{})
	m.edit(func(doc *ledger.Ledger) {
		doc.Traffic = rules.Traffic{Pods: []string{p.uid}, Injections: []rules.Injection{{
			Source: rules.Source{Name: "slow", UID: "slow", Pods: []int{0}}, Until: time.Now().Add(time.Hour),
			Faults: []rules.Fault{{Name: "slow", Percent: 100, Effect: rules.Delay, Duration: time.Hour,
				Match: rules.Match{Resources: []rules.ResourceMatch{{Verbs: []string{"create"}}}}}},
		}}}
	})
	p.start()
	p.awaitReady()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = p.client.CoreV1().Secrets(m.ns).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	}()
	await(t, "the delay to begin", func() bool { return strings.Contains(p.metrics(), `fault="slow",injection="slow"} 1`) })
	cancel()
	await(t, "the request to end", func() bool { return strings.Contains(p.metrics(), `resource="secrets",shard="",verb="create"} 1`) })
	_, err := m.admin.CoreV1().Secrets(m.ns).Get(t.Context(), "a", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), err)
}

func TestAPodMayWriteInASharedNamespaceBeforeItLeads(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	shared := ownership.Resource{Resource: "secrets", Shared: []string{m.ns}}
	entry := m.granted(layoutOf(2, leaseLock, shared), "0")
	ungranted := entry
	ungranted.Grant = nil
	p := m.startPod(ungranted)
	create := func() int {
		code, _ := p.do(http.MethodPost, m.secretsPath(), `{"metadata":{"generateName":"ca-"}}`)
		return code
	}
	require.Equal(t, http.StatusCreated, create(), "a new pod")
	p.reassign(entry)
	require.Equal(t, http.StatusCreated, create(), "a standby")
	p.reassign(ungranted)
	require.Equal(t, http.StatusForbidden, create(), "the next layout may give the namespace to one shard")
}
