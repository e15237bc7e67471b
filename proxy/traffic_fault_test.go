package proxy_test

import (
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
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// inject stores the next generation of the FaultInjection "chaos", and waits until the pod has it.
func (p *pod) inject(duration time.Duration, faults ...rules.Fault) {
	if len(p.doc.Traffic.Injections) == 0 {
		p.doc.Traffic.Injections = []rules.Injection{{Source: rules.Source{Name: "chaos", UID: "chaos-uid", Pods: everyPod}}}
	}
	chaos := &p.doc.Traffic.Injections[0]
	chaos.Until, chaos.Faults = time.Now().Add(duration), faults
	p.publish(&chaos.Source, []*pod{p})
}

func TestAbortAndPercent(t *testing.T) {
	t.Parallel()
	p := newMesh(t).startPod(ledger.Pod{})
	abort := func(percent int) rules.Fault {
		return rules.Fault{Name: "flaky", Match: calls("secrets"), Percent: percent, Effect: rules.Abort, Status: http.StatusConflict}
	}
	conflicts := func() (n int) {
		for range 100 {
			if _, err := p.client.CoreV1().Secrets(p.ns).Get(t.Context(), "none", metav1.GetOptions{}); apierrors.IsConflict(err) {
				require.ErrorContains(t, err, "fault flaky of FaultInjection "+p.ns+"/chaos")
				n++
			}
		}
		return n
	}
	p.inject(time.Hour, abort(0))
	assert.Zero(t, conflicts())
	p.inject(time.Hour, abort(100))
	assert.Equal(t, 100, conflicts())
	assert.Contains(t, p.metrics(), `ctrlmesh_proxy_faulted_requests_total{effect="abort",fault="flaky",injection="chaos"} 100`)
	p.inject(time.Hour, abort(50))
	assert.InDelta(t, 50, conflicts(), 35) // Seven standard deviations.

	p.inject(time.Second, abort(100))
	await(t, "the fault to end by itself", func() bool { return p.creates(1) == 1 })
	assert.False(t, time.Now().Before(p.doc.Traffic.Injections[0].Until))
}

func TestDelayEndsWithItsFault(t *testing.T) {
	t.Parallel()
	p := newMesh(t).startPod(ledger.Pod{})
	slow := rules.Fault{Name: "slow", Match: calls("secrets"), Percent: 100, Effect: rules.Delay, Duration: 300 * time.Millisecond}
	p.inject(time.Hour, slow)
	start := time.Now()
	require.Equal(t, 1, p.creates(1))
	assert.GreaterOrEqual(t, time.Since(start), slow.Duration)

	slow.Duration = time.Hour
	p.inject(time.Second, slow)
	require.Equal(t, 1, p.creates(1))

	slow.Name = "stuck"
	p.inject(time.Hour, slow)
	done := make(chan error, 1)
	go func() {
		_, err := p.client.CoreV1().Secrets(p.ns).List(t.Context(), metav1.ListOptions{})
		done <- err
	}()
	await(t, "the request to be held", func() bool { return strings.Contains(p.metrics(), `fault="stuck",injection="chaos"} 1`) })
	p.inject(time.Hour)
	await(t, "its release", func() bool { return len(done) == 1 })
	require.NoError(t, <-done)
}

func TestLostReplyStillWrites(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(1, noLock, secretsByName), "0"))
	p.inject(time.Hour, rules.Fault{Name: "lost", Match: calls("secrets"), Percent: 100, Effect: rules.DropResponse})
	_, err := p.client.CoreV1().Secrets(p.ns).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "over-h2"}}, metav1.CreateOptions{})
	require.Error(t, err)
	for _, r := range []*http.Request{
		p.request(http.MethodPost, p.secretsPath(), `{"metadata":{"name":"over-h1"}}`), p.request(http.MethodGet, p.secretsPath()+"?watch=1", ""),
	} {
		_, err = p.http1().Do(r)
		require.ErrorContains(t, err, "EOF")
	}
	assert.Equal(t, 2, p.countSecrets())
}

func TestWatchFaultsReachOpenWatches(t *testing.T) {
	t.Parallel()
	p := newMesh(t).startPod(ledger.Pod{})
	stream, err := p.client.CoreV1().Secrets(p.ns).Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer stream.Stop()
	stale := rules.Fault{Name: "stale", Match: calls("secrets"), Percent: 100, Effect: rules.WatchLag, Duration: 2 * time.Second}
	p.inject(time.Hour, stale)
	const events = 40
	start := time.Now()
	for i := range events {
		p.addSecret(fmt.Sprint("s", i))
	}
	written := time.Now()
	for i := range events {
		require.Equal(t, fmt.Sprint("s", i), next(t, stream).Object.(*corev1.Secret).Name)
		require.GreaterOrEqual(t, time.Since(start), stale.Duration)
	}
	assert.Less(t, time.Since(written), events*stale.Duration/2, "the lag must not add up")

	stale.Duration = time.Hour
	p.inject(time.Hour, stale)
	p.addSecret("released-by-deletion")
	p.inject(time.Hour)
	require.Equal(t, watch.Added, next(t, stream).Type)
	p.inject(time.Second, stale)
	p.addSecret("released-by-time")
	require.Equal(t, watch.Added, next(t, stream).Type)

	p.inject(time.Hour, rules.Fault{Name: "expire", Match: calls("secrets"), Percent: 100, Effect: rules.WatchExpiry, Duration: 100 * time.Millisecond})
	event := next(t, stream)
	require.Equal(t, watch.Error, event.Type)
	assert.True(t, apierrors.IsResourceExpired(apierrors.FromObject(event.Object)))
}
