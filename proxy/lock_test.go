package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// The operator's locks are in a namespace that does not even exist.
var (
	leaseLock     = election.Lock{Kind: election.Lease, Namespace: "elsewhere", Name: "leader"}
	configMapLock = election.Lock{Kind: election.ConfigMap, Namespace: "elsewhere", Name: "leader"}
)

const (
	leasesPath     = "/apis/coordination.k8s.io/v1/namespaces/elsewhere/leases"
	configMapsPath = "/api/v1/namespaces/elsewhere/configmaps"
)

func leaseJSON(holder string, seconds int) string {
	return fmt.Sprintf(`{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"leader","namespace":"elsewhere"},`+
		`"spec":{"holderIdentity":%q,"leaseDurationSeconds":%d}}`, holder, seconds)
}

func (p *pod) shardLease(shard string) *coordinationv1.Lease {
	lease, err := p.admin.CoordinationV1().Leases(p.ns).Get(p.t.Context(), ledger.ShardLockName(configName, shard), metav1.GetOptions{})
	require.NoError(p.t, err)
	return lease
}

// mayWrite asks the fence, with a write that changes nothing.
func (p *pod) mayWrite() bool {
	shard := int(p.doc.Pods[p.uid].Shard[0] - '0')
	code, body := p.do(http.MethodDelete, p.secretsPath()+"/"+nameIn(shard, "absent"), "")
	require.Contains(p.t, []int{http.StatusNotFound, http.StatusForbidden}, code, body)
	return code == http.StatusNotFound
}

// elect runs client-go's elector, which does not release its lock, until the result is called.
func (p *pod) elect(contentType string) (exit func()) {
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: leaseLock.Namespace, Name: leaseLock.Name},
			Client:    p.clientFor(contentType).CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: p.uid},
		},
		LeaseDuration: time.Hour, RenewDeadline: patience, RetryPeriod: 200 * time.Millisecond,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	})
	require.NoError(p.t, err)
	ctx, cancel := context.WithCancel(p.t.Context())
	done := make(chan struct{})
	go func() { elector.Run(ctx); close(done) }()
	return func() { cancel(); <-done }
}

func leading(ack answer) bool { return !ack.LeadingSince.IsZero() }

func TestEachShardElectsItsOwnLeader(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	layout := layoutOf(2, leaseLock, secretsByName)
	first, standby, other := m.startPod(m.granted(layout, "0")), m.startPod(m.granted(layout, "0")), m.startPod(m.granted(layout, "1"))
	assert.False(t, first.mayWrite())

	exit := first.elect(protobuf)
	defer other.elect("application/json")()
	since := first.awaitAck("leading", leading).LeadingSince
	other.awaitAck("leading", leading)
	defer standby.elect(protobuf)()
	assert.True(t, first.mayWrite())
	assert.True(t, other.mayWrite())
	code, body := standby.createSecret(nameIn(0, "a"))
	assert.Equal(t, http.StatusForbidden, code)
	assert.Contains(t, body, "standby")

	lease := first.shardLease("0")
	assert.Equal(t, first.uid, *lease.Spec.HolderIdentity)
	assert.Contains(t, lease.Labels, podspec.ManagedLabel)
	await(t, "a renewal", func() bool { return first.shardLease("0").ResourceVersion != lease.ResourceVersion })
	assert.Equal(t, since, first.ack().LeadingSince)

	// The lock lasts an hour, so only its release lets the standby in.
	exit()
	first.stop()
	assert.True(t, first.ack().Stopped)
	assert.False(t, leading(first.ack()))
	standby.awaitAck("leading", leading)
	assert.True(t, standby.mayWrite())
	assert.Equal(t, standby.uid, *first.shardLease("0").Spec.HolderIdentity)
}

// fabric8 takes a lock by merge patch, and kube-rs by strategic patch or apply.
func TestLeaseByEveryKindOfPatch(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, leaseLock, secretsByName), "0"))
	for contentType, c := range map[string]struct{ take, release string }{
		mergePatch:     {leaseJSON("me", 600), `{"spec":{"holderIdentity":null}}`},
		strategicPatch: {`{"spec":{"holderIdentity":"me","leaseDurationSeconds":600}}`, leaseJSON("", 1)},
		applyPatch: {
			"apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: leader, namespace: elsewhere}\nspec: {holderIdentity: me, leaseDurationSeconds: 600}",
			leaseJSON("", 1),
		},
		"application/json-patch+json": {
			`[{"op":"test","path":"/metadata/name","value":"leader"},{"op":"add","path":"/spec","value":{"holderIdentity":"me","leaseDurationSeconds":600}}]`,
			`[{"op":"remove","path":"/spec/holderIdentity"}]`,
		},
	} {
		path := leasesPath + "/leader?fieldManager=test"
		if contentType == applyPatch {
			path += "&force=true"
		}
		for _, body := range []string{c.take, c.release} {
			code, answer := p.do(http.MethodPatch, path, body, "Content-Type", contentType)
			require.Equal(t, http.StatusOK, code, "%s: %s", contentType, answer)
			assert.Contains(t, answer, `"name":"leader","namespace":"elsewhere"`, contentType)
			assert.Equal(t, body == c.take, p.mayWrite(), "%s: %s", contentType, body)
		}
	}
}

func TestLockIsRenamedInListsWatchesAndErrors(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, leaseLock, secretsByName), "0"))
	code, _ := p.do(http.MethodGet, leasesPath+"/leader", "")
	assert.Equal(t, http.StatusNotFound, code, "a blank lock reads as missing")
	code, body := p.do(http.MethodPost, leasesPath, leaseJSON("me", 600))
	require.Equal(t, http.StatusCreated, code, body)

	for name, contentType := range encodings {
		leases := p.clientFor(contentType).CoordinationV1().Leases("elsewhere")
		byName := metav1.ListOptions{FieldSelector: "metadata.name=leader"}
		list, err := leases.List(t.Context(), byName)
		require.NoError(t, err)
		require.Len(t, list.Items, 1, name)
		w, err := leases.Watch(t.Context(), byName)
		require.NoError(t, err)
		for _, lease := range []*coordinationv1.Lease{&list.Items[0], next(t, w).Object.(*coordinationv1.Lease)} {
			assert.Equal(t, "elsewhere/leader me", lease.Namespace+"/"+lease.Name+" "+*lease.Spec.HolderIdentity, name)
		}
		w.Stop()

		stale := &list.Items[0]
		stale.ResourceVersion = "1"
		_, err = leases.Update(t.Context(), stale, metav1.UpdateOptions{})
		assert.True(t, apierrors.IsConflict(err), err)
		require.ErrorContains(t, err, `"leader"`)
		stale.ResourceVersion = ""
		_, err = leases.Create(t.Context(), stale, metav1.CreateOptions{})
		assert.True(t, apierrors.IsAlreadyExists(err), err)
	}
	for _, path := range []string{
		"/apis/coordination.k8s.io/v1/watch/namespaces/elsewhere/leases/leader",
		"/apis/coordination.k8s.io/v1/leases?watch=1&fieldSelector=" + url.QueryEscape("metadata.namespace=elsewhere,metadata.name=leader"),
	} {
		assert.Contains(t, firstEvent(t, p.open(http.MethodGet, path, "")), `"name":"leader","namespace":"elsewhere"`, path)
	}

	code, body = p.do(http.MethodDelete, leasesPath+"/leader", "")
	require.Equal(t, http.StatusOK, code, body)
	assert.False(t, p.mayWrite())
	assert.Nil(t, p.shardLease("0").Spec.HolderIdentity)
}

func TestConfigMapLock(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	// ConfigMaps are sharded too, which must not get in the lock's way.
	layout := layoutOf(2, configMapLock, secretsByName, ownership.Resource{Resource: "configmaps"})
	python, fabric8 := m.startPod(m.granted(layout, "0")), m.startPod(m.granted(layout, "0"))
	lock := func(record string) string {
		return fmt.Sprintf(`{"metadata":{"name":"leader","annotations":{"control-plane.alpha.kubernetes.io/leader":%q}}}`, record)
	}
	byPython, byFabric8 := lock(`{"holderIdentity": "py", "leaseDurationSeconds": "600"}`), lock(`{"holderIdentity":"java","leaseDuration":"PT10M"}`)
	expect := func(p *pod, method, path, body string, want int, headers ...string) {
		t.Helper()
		code, answer := p.do(method, configMapsPath+path, body, headers...)
		require.Equal(t, want, code, answer)
		assert.NotContains(t, answer, ledger.ShardLockName(configName, "0"))
	}
	expect(python, http.MethodGet, "/leader?pretty=True", "", http.StatusNotFound)
	expect(python, http.MethodPost, "?pretty=True", byPython, http.StatusCreated)
	expect(fabric8, http.MethodPost, "", byFabric8, http.StatusConflict)
	expect(python, http.MethodPut, "/leader", byPython, http.StatusOK)
	expect(fabric8, http.MethodPatch, "/leader", `{"metadata":{"labels":{"a":"b"}}}`, http.StatusOK, "Content-Type", mergePatch)
	assert.True(t, python.mayWrite())
	assert.False(t, fabric8.mayWrite())

	expect(fabric8, http.MethodPatch, "/leader", byFabric8, http.StatusOK, "Content-Type", mergePatch)
	expect(python, http.MethodGet, "/leader", "", http.StatusOK)
	assert.False(t, python.mayWrite(), "it has read another holder")
	assert.True(t, fabric8.mayWrite())

	python.stop()
	expect(fabric8, http.MethodGet, "/leader", "", http.StatusOK)
	fabric8.stop()
	python.start()
	expect(python, http.MethodGet, "/leader", "", http.StatusNotFound)
}

func TestWithoutAGrantTheLockCanOnlyBeReleased(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	entry := m.granted(layoutOf(2, leaseLock, secretsByName), "0")
	p := m.startPod(entry)
	patch := func(body string) int {
		code, _ := p.do(http.MethodPatch, leasesPath+"/leader", body, "Content-Type", mergePatch)
		return code
	}
	require.Equal(t, http.StatusOK, patch(leaseJSON("me", 600)))
	entry.Grant = nil
	p.reassign(entry)
	assert.False(t, p.mayWrite())
	assert.Equal(t, http.StatusConflict, patch(leaseJSON("me", 600)))
	assert.Equal(t, http.StatusConflict, patch(`{"spec":{"renewTime":"2030-01-01T00:00:00.000000Z"}}`))
	assert.Equal(t, http.StatusOK, patch(leaseJSON("", 1)))
	assert.Empty(t, *p.shardLease("0").Spec.HolderIdentity)
}

func TestLeadershipEndsWithItsDurationOrShard(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	layout := layoutOf(2, leaseLock, secretsByName)
	p := m.startPod(m.granted(layout, "0"))
	p.do(http.MethodPost, leasesPath, leaseJSON("me", 600))
	p.awaitAck("leading", leading)
	p.do(http.MethodPatch, leasesPath+"/leader", leaseJSON("me", 1), "Content-Type", mergePatch)
	p.awaitAck("the lapse", func(ack answer) bool { return !leading(ack) })
	assert.False(t, p.mayWrite())

	p.do(http.MethodPatch, leasesPath+"/leader", leaseJSON("me", 600), "Content-Type", mergePatch)
	require.True(t, p.mayWrite())
	assert.False(t, leading(p.reassign(m.granted(layout, "1"))))
	assert.False(t, p.mayWrite())
}

func TestUnlistedLockIsReported(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, leaseLock, secretsByName), "0"))
	p.do(http.MethodPost, leasesPath, `{"metadata":{"name":"database-1","ownerReferences":[{"apiVersion":"example.com/v1","kind":"Database","name":"d","uid":"1"}]},
		"spec":{"holderIdentity":"database-1-0"}}`)
	p.do(http.MethodPost, leasesPath, `{"metadata":{"name":"for-others-to-hold"}}`)
	p.do(http.MethodPost, leasesPath, strings.Replace(leaseJSON("me", 15), "leader", "another", 1))
	ack := p.awaitAck("the lock", func(ack answer) bool { return len(ack.UnlistedLocks) > 0 })
	assert.Equal(t, []string{"Lease elsewhere/another"}, ack.UnlistedLocks, "a Lease that is a child is no lock")
}

// To the official Java client an empty holder is a holder, and the .NET client cannot take a Lease that has none.
func TestAReleasedLockReadsAsMissing(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	entry := m.granted(layoutOf(1, leaseLock, secretsByName), "0")
	first, standby := m.startPod(entry), m.startPod(entry)
	code, body := first.do(http.MethodPost, leasesPath, leaseJSON("first", 3600))
	require.Equal(t, http.StatusCreated, code, body)
	first.stop()

	code, body = standby.do(http.MethodGet, leasesPath+"/leader", "")
	assert.Equal(t, http.StatusNotFound, code, body)
	code, body = standby.do(http.MethodPost, leasesPath, leaseJSON("standby", 3600))
	assert.Equal(t, http.StatusCreated, code, body)
}
