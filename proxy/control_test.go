package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

func TestOperatorStartsOnlyAfterItsEntryIsAcknowledged(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.newPod(ledger.Pod{Wait: true, Config: configName})
	p.start()
	ack := p.awaitAck("waiting", func(ack answer) bool { return ack.Epoch == 1 })
	assert.Empty(t, ack.Config)
	assert.Equal(t, "test", ack.Version)
	assert.False(t, p.ready())

	// Without its Lease the proxy cannot acknowledge.
	lease, leases := p.lease(), m.admin.CoordinationV1().Leases(m.ns)
	require.NoError(t, leases.Delete(t.Context(), lease.Name, metav1.DeleteOptions{}))
	entry := m.granted(layoutOf(2, noLock, secretsByName), "0")
	p.assign(entry)
	await(t, "the entry to be applied", func() bool { return strings.Contains(p.metrics(), `ctrlmesh_proxy_leading{shard="0"}`) })
	assert.False(t, p.ready())

	lease.ObjectMeta = metav1.ObjectMeta{Name: lease.Name}
	await(t, "the Lease to be back", func() bool {
		_, err := leases.Create(t.Context(), lease, metav1.CreateOptions{})
		return err == nil
	})
	p.awaitReady()
	assert.Equal(t, configName, p.ack().Config)
}

func TestLastGoodRulesStay(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	entry := m.granted(layoutOf(2, noLock, secretsByName), "0")
	p := m.startPod(entry)
	writes := func(prefix string) {
		t.Helper()
		code, body := p.createSecret(nameIn(0, prefix))
		assert.Equal(t, http.StatusCreated, code, body)
		code, _ = p.createSecret(nameIn(1, prefix))
		assert.Equal(t, http.StatusForbidden, code)
	}
	require.NoError(t, m.admin.CoreV1().ConfigMaps(m.ns).Delete(t.Context(), ledger.ConfigMapName, metav1.DeleteOptions{}))
	m.store(`{"version":2}`)
	p.awaitAck("the problem", func(ack answer) bool { return strings.Contains(ack.Problem, "format 2") })
	assert.Contains(t, p.metrics(), "ctrlmesh_proxy_rules_valid 0")
	writes("a")

	m.edit(func(doc *ledger.Ledger) { doc.Pods[p.uid] = &ledger.Pod{Epoch: 0} })
	ack := p.awaitAck("no problem", func(ack answer) bool { return ack.Problem == "" })
	assert.EqualValues(t, 1, ack.Epoch, "an older epoch is not applied")
	writes("b")

	m.edit(func(doc *ledger.Ledger) { delete(doc.Pods, p.uid) })
	await(t, "the grant to go with the entry", func() bool { return strings.Contains(p.metrics(), `ctrlmesh_proxy_leading{shard="0"} 0`) })
	code, _ := p.createSecret(nameIn(0, "c"))
	assert.Equal(t, http.StatusForbidden, code)
	m.addSecret(nameIn(1, "d-theirs"))
	_, body := p.do(http.MethodGet, m.secretsPath(), "")
	assert.Empty(t, namesIn(body), "the view stays")
}

// bulk is the size of a write that the link can tell from all other traffic.
const bulk = 200 << 10

// startSlowWrite returns when a write has landed, its answer is held up in the link, and its client has given up.
func (p *pod) startSlowWrite(name string) {
	p.link.set(func() { p.link.holdAfter = bulk })
	ctx, cancel := context.WithCancel(p.t.Context())
	r := p.request(http.MethodPost, p.secretsPath(), fmt.Sprintf(`{"metadata":{"name":%q},"stringData":{"k":%q}}`, name, strings.Repeat("x", bulk)))
	client, done := p.http1(), make(chan error)
	go func() {
		resp, err := client.Do(r.WithContext(ctx))
		if err == nil {
			_ = resp.Body.Close()
		}
		done <- err
	}()
	await(p.t, "the write to land", func() bool {
		_, err := p.admin.CoreV1().Secrets(p.ns).Get(ctx, name, metav1.GetOptions{})
		return err == nil
	})
	cancel()
	require.ErrorIs(p.t, <-done, context.Canceled)
}

func TestRevocationDrains(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	entry := m.granted(layoutOf(2, noLock, secretsByName), "0")
	p := m.startPod(entry)
	p.startSlowWrite(nameIn(0, "a"))
	assert.False(t, p.reassign(entry).Draining, "the write is still allowed")

	entry.Grant = nil
	assert.True(t, p.reassign(entry).Draining)
	code, _ := p.createSecret(nameIn(0, "b"))
	assert.Equal(t, http.StatusForbidden, code)
	p.link.set(func() { p.link.holdAfter = 0 })
	p.awaitAck("the end of the drain", func(ack answer) bool { return !ack.Draining })
}

func TestStopWaitsForWrites(t *testing.T) {
	t.Parallel()
	for name, sharded := range map[string]bool{"sharded": true, "unsharded": false} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t)
			var entry ledger.Pod
			if sharded {
				entry = m.granted(layoutOf(2, noLock, secretsByName), "0")
			}
			p := m.startPod(entry)
			p.startSlowWrite(nameIn(0, "a"))
			go p.stop()
			await(t, "the fence to close", func() bool {
				code, _ := p.do(http.MethodDelete, m.secretsPath()+"/"+nameIn(0, "absent"), "")
				return code == http.StatusServiceUnavailable
			})
			assert.False(t, p.ack().Stopped)
			p.link.set(func() { p.link.holdAfter = 0 })
			p.stop()
			assert.True(t, p.ack().Stopped)
		})
	}
}

func TestWriteOfUnknownFateForbidsStopped(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	p.startSlowWrite(nameIn(0, "a"))
	p.link.set(func() { p.link.down = true })
	p.link.set(func() { p.link.down, p.link.holdAfter = false, 0 })
	p.stop()
	ack := p.ack()
	assert.False(t, ack.Stopped)
	assert.True(t, ack.Draining)

	p.start()
	ack = p.awaitAck("the restart", func(next answer) bool { return next.Started != ack.Started })
	assert.True(t, ack.Draining, "the next proxy inherits the doubt")
	p.awaitReady()
}

func TestSealedPodNeverServes(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	p.stop()
	ack, lease := p.ack(), p.lease()
	require.True(t, ack.Stopped)
	ack.Sealed = true
	lease.Annotations[ledger.AckAnnotation] = ack.Ack.Encode()
	_, err := m.admin.CoordinationV1().Leases(m.ns).Update(t.Context(), lease, metav1.UpdateOptions{})
	require.NoError(t, err)

	p.start()
	await(t, "the proxy to find the seal", func() bool { return strings.Contains(p.logs.String(), "recorded that this pod has stopped") })
	assert.False(t, p.ready())
	p.stop()
	assert.Equal(t, ack, p.ack())
}

func TestALedgerIsReadOnlyOnce(t *testing.T) {
	t.Parallel()
	const size = 200_000
	m := newMesh(t)
	m.doc.Pods["other"] = &ledger.Pod{Name: strings.Repeat("x", size)}
	p := m.startPod(ledger.Pod{})
	before := p.link.bytes()
	p.link.reset()
	await(t, "the proxy to watch again", func() bool {
		p.do(http.MethodGet, "/version", "")
		return p.link.open() >= 2
	})
	epoch := p.assign(ledger.Pod{})
	p.awaitAck("the new entry", func(ack answer) bool { return ack.Epoch == epoch })
	assert.InDelta(t, size, p.link.bytes()-before, size/4, "only the new version")
}
