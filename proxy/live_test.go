package proxy_test

import (
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const expired = `"reason":"Expired","code":410`

func TestNewViewEndsWatchesAndRefusesOlderVersions(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	page, err := p.client.CoreV1().Secrets(p.ns).List(t.Context(), metav1.ListOptions{Limit: 1})
	require.NoError(t, err)
	old := page.ResourceVersion
	var watches []watch.Interface
	for _, contentType := range encodings {
		w, err := p.clientFor(contentType).CoreV1().Secrets(p.ns).Watch(t.Context(), metav1.ListOptions{ResourceVersion: old})
		require.NoError(t, err)
		watches = append(watches, w)
	}
	unsharded := p.open(http.MethodGet, "/api/v1/namespaces/"+p.ns+"/serviceaccounts?watch=1&resourceVersion="+old, "")

	p.reassign(p.granted(layoutOf(2, noLock, secretsByName), "1"))

	for _, contentType := range encodings {
		w, err := p.clientFor(contentType).CoreV1().Secrets(p.ns).Watch(t.Context(), metav1.ListOptions{ResourceVersion: old})
		require.NoError(t, err, "expiry comes in the stream, since kopf dies of an HTTP 410")
		watches = append(watches, w)
	}
	for _, w := range watches {
		event := next(t, w)
		require.Equal(t, watch.Error, event.Type)
		assert.True(t, apierrors.IsResourceExpired(apierrors.FromObject(event.Object)), event.Object)
		_, open := <-w.ResultChan()
		assert.False(t, open)
	}
	for _, query := range []string{"continue=" + url.QueryEscape(page.Continue), "resourceVersionMatch=Exact&resourceVersion=" + old} {
		code, body := p.do(http.MethodGet, p.secretsPath()+"?limit=1&"+query, "")
		assert.Equal(t, http.StatusGone, code, body)
	}

	// A list that asks for an old version must end at a new one, or the watch that follows would expire again.
	for _, options := range []metav1.ListOptions{{ResourceVersion: "0"}, {ResourceVersion: old}, {ResourceVersion: old, ResourceVersionMatch: "NotOlderThan"}} {
		list, err := p.client.CoreV1().Secrets(p.ns).List(t.Context(), options)
		require.NoError(t, err)
		assert.Len(t, list.Items, 9-len(mine))
		_, body := p.do(http.MethodGet, p.secretsPath()+"?watch=1&timeoutSeconds=1&resourceVersion="+list.ResourceVersion, "")
		assert.Empty(t, body)
	}

	env.Token(t, p.ns, "later")
	assert.Contains(t, firstEvent(t, unsharded), `"name":"later"`, "a watch of another resource goes on")
}

func TestInformerFollowsTheView(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	factory := informers.NewSharedInformerFactoryWithOptions(p.client, 0, informers.WithNamespace(p.ns))
	store := factory.Core().V1().Secrets().Informer().GetStore()
	factory.Start(t.Context().Done())
	holds := func(n int) func() bool { return func() bool { return len(store.ListKeys()) == n } }

	await(t, "the shard's objects", holds(len(mine)))
	assert.True(t, slices.Contains(store.ListKeys(), p.ns+"/"+mine[0]))
	p.reassign(p.granted(layoutOf(1, noLock, secretsByName), "0"))
	await(t, "all objects", holds(9))
	p.reassign(p.granted(layoutOf(2, noLock, secretsByName), "1"))
	await(t, "the other shard's objects", holds(9-len(mine)))
}

func TestEqualViewKeepsWatches(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	resp := p.open(http.MethodGet, m.secretsPath()+"?watch=1", "")
	other := layoutOf(2, noLock, secretsByName)
	other.Shards[1].Name = "renamed"
	p.reassign(m.granted(other, "0"))
	p.reassign(ledger.Pod{Config: configName})
	m.addSecret(nameIn(1, "a-theirs"))
	m.addSecret(nameIn(0, "b-mine"))
	assert.Equal(t, []string{nameIn(0, "b-mine")}, namesIn(firstEvent(t, resp)))
}

func TestOnlyARestartedProxyRefusesOlderVersions(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	before := m.addSecret(nameIn(0, "a-mine")).ResourceVersion
	m.addSecret(nameIn(0, "b-mine"))
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	path := m.secretsPath() + "?watch=1&resourceVersion=" + before
	assert.Contains(t, firstEvent(t, p.open(http.MethodGet, path, "")), "b-mine")
	p.stop()
	p.start()
	assert.Contains(t, firstEvent(t, p.open(http.MethodGet, path, "")), expired)
}

func TestAResourceUnshardedWhileTheProxyWasDownIsListedAgain(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.addSecret(nameIn(1, "a-theirs"))
	before := m.addSecret(nameIn(0, "b-mine")).ResourceVersion
	m.addSecret(nameIn(0, "c-mine"))
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	p.stop()
	p.assign(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "services"}), "0"))
	p.start()
	assert.Contains(t, firstEvent(t, p.open(http.MethodGet, m.secretsPath()+"?watch=1&resourceVersion="+before, "")), expired)
}

func TestLeaderOfANewShardWaitsForItsFirstView(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	mine := m.addSecret(nameIn(1, "a-mine")).Name
	p := m.startPod(m.granted(layoutOf(1, noLock, secretsByName), "1"))
	assert.Equal(t, http.StatusOK, p.open(http.MethodGet, "/api/v1/namespaces/"+m.ns+"/serviceaccounts?watch=1", "").StatusCode)

	client, answers := p.http1(), make(chan *http.Response, 1)
	r := p.request(http.MethodGet, m.secretsPath()+"?watch=1", "")
	go func() {
		resp, _ := client.Do(r) // A failure leaves it nil.
		answers <- resp
	}()
	require.Never(t, func() bool { return len(answers) > 0 }, 500*time.Millisecond, tick)
	p.assign(m.granted(layoutOf(2, noLock, secretsByName), "1"))
	resp := <-answers
	require.NotNil(t, resp)
	assert.Equal(t, []string{mine}, namesIn(firstEvent(t, resp)))
	require.NoError(t, resp.Body.Close())
}
