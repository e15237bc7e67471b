package proxy_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

var secretsByLabel = ownership.Resource{Resource: "secrets", ByName: true, Key: ownership.KeySource{Label: "parent"}}

// childOf names its parent in all three ways.
func childOf(parent, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{"parent": parent}, Annotations: map[string]string{"example.com/parent": parent},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Other", Name: name, UID: "1"}, {APIVersion: "v1", Kind: "Parent", Name: parent, UID: "2"}},
	}}
}

func (m *mesh) addChild(parent, name string) *corev1.Secret {
	secret, err := m.admin.CoreV1().Secrets(m.ns).Create(m.t.Context(), childOf(parent, name), metav1.CreateOptions{})
	require.NoError(m.t, err)
	return secret
}

func TestChildrenAreListedWithTheirParent(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	// Each child's own name falls to the shard that its parent is not in.
	mine, keyless := m.addChild(nameIn(0, "parent"), nameIn(1, "a-mine")).Name, m.addSecret(nameIn(0, "b-mine")).Name
	m.addChild(nameIn(1, "parent"), nameIn(0, "c-theirs"))
	shared := m.addSecret(nameIn(1, "d-theirs")).Name
	for _, c := range []struct {
		key    ownership.KeySource
		shared bool
		want   []string
	}{
		{ownership.KeySource{Owner: "Parent"}, false, []string{mine, keyless}},
		{ownership.KeySource{Label: "parent"}, false, []string{mine, keyless}},
		{ownership.KeySource{Annotation: "example.com/parent"}, true, []string{mine, keyless, shared}},
	} {
		p := m.startPod(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "secrets", ByName: true, Key: c.key, KeylessShared: c.shared}), "0"))
		for _, accept := range []string{"application/json", protobuf, asTable, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"} {
			_, body := p.do(http.MethodGet, p.secretsPath()+"?includeObject=None", "", "Accept", accept)
			assert.Equal(t, c.want, namesIn(body), "%+v as %s", c.key, accept)
		}
		for _, accept := range []string{"application/json", protobuf, asTable} {
			resp := p.open(http.MethodGet, p.secretsPath()+"?watch=1", "", "Accept", accept)
			m.modify(m.secretsPath() + "/" + mine)
			assert.Equal(t, c.want, namesIn(initialEvents(t, resp)), "a watch of %+v as %s", c.key, accept)
		}
		list, err := metadata.NewForConfigOrDie(p.config).Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(p.ns).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		assert.Equal(t, c.want, namesIn(fmt.Sprint(list.Items)), "metadata only, in protobuf")
	}
}

func TestAnObjectMovesWithItsKey(t *testing.T) {
	t.Parallel()
	for name, contentType := range encodings {
		m := newMesh(t)
		secret, layout := m.addChild(nameIn(0, "parent"), "child"), layoutOf(2, noLock, secretsByLabel)
		var pods []*pod
		var watches []watch.Interface
		for _, shard := range []string{"0", "1"} {
			p := m.startPod(m.granted(layout, shard))
			list, err := p.clientFor(contentType).CoreV1().Secrets(m.ns).List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			w, err := p.clientFor(contentType).CoreV1().Secrets(m.ns).Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
			require.NoError(t, err)
			t.Cleanup(w.Stop)
			pods, watches = append(pods, p), append(watches, w)
		}
		for _, to := range []int{1, 0, 1} {
			previous := secret.DeepCopy()
			secret.Labels["parent"] = nameIn(to, "parent")
			var err error
			secret, err = m.admin.CoreV1().Secrets(m.ns).Update(t.Context(), secret, metav1.UpdateOptions{})
			require.NoError(t, err)
			previous.ResourceVersion = secret.ResourceVersion
			assert.Equal(t, watch.Event{Type: watch.Deleted, Object: previous}, next(t, watches[1-to]), "%s: as under a label selector", name)
			assert.Equal(t, watch.Added, next(t, watches[to]).Type, name)
			for shard, want := range map[int]int{to: http.StatusOK, 1 - to: http.StatusForbidden} {
				code, body := pods[shard].do(http.MethodPatch, m.secretsPath()+"/child", "{}", "Content-Type", mergePatch)
				assert.Equal(t, want, code, body)
			}
		}
	}
}

func TestEachWatchLearnsThatAnObjectHasLeft(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.addSecret("child", "parent", nameIn(0, "parent"), "selected", "")
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByLabel), "0"))
	open := func(selector string) watch.Interface {
		w, err := p.client.CoreV1().Secrets(m.ns).Watch(t.Context(), metav1.ListOptions{LabelSelector: selector})
		require.NoError(t, err)
		t.Cleanup(w.Stop)
		require.Equal(t, watch.Added, next(t, w).Type)
		return w
	}
	relabel := func(labels string) {
		patch := []byte(`{"metadata":{"labels":` + labels + `}}`)
		_, err := m.admin.CoreV1().Secrets(m.ns).Patch(t.Context(), "child", types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(t, err)
	}
	all, selecting := open(""), open("selected")
	relabel(`{"selected":null}`)
	require.Equal(t, watch.Modified, next(t, all).Type)
	require.Equal(t, watch.Deleted, next(t, selecting).Type)
	relabel(fmt.Sprintf(`{"parent":%q}`, nameIn(1, "parent")))
	m.addChild(nameIn(0, "parent"), "last")
	assert.Equal(t, watch.Deleted, next(t, all).Type)
}

func TestFenceGoesByTheKey(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	own, other := nameIn(0, "parent"), nameIn(1, "parent")
	mine, theirs := m.addChild(own, nameIn(1, "a")).Name, m.addChild(other, nameIn(0, "b")).Name
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByLabel), "0"))
	body := func(parent, name string) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":%q,"labels":{"parent":%q}}}`, name, parent)
	}
	const refused = http.StatusForbidden
	for _, listed := range []bool{false, true} {
		if listed {
			p.do(http.MethodGet, p.secretsPath(), "")
		}
		for _, c := range []struct {
			name, method, path, contentType, body string
			want                                  int
		}{
			{"own patch", "PATCH", "/" + mine, mergePatch, `{}`, http.StatusOK},
			{"patch", "PATCH", "/" + theirs, mergePatch, `{}`, refused},
			{"delete", "DELETE", "/" + theirs, "", "", refused},
			{"an update that would take it over", "PUT", "/" + theirs, "", body(own, theirs), refused},
			{"an apply that would take it over", "PATCH", "/" + theirs + "?fieldManager=t&force=true", applyPatch, body(own, theirs), refused},
			{"delete of what is not there", "DELETE", "/absent", "", "", http.StatusNotFound},
			{"create", "POST", "", "", body(other, nameIn(0, "c")), refused},
			{"own create", "POST", "", "", body(own, nameIn(1, "c")), http.StatusCreated},
			{"own delete", "DELETE", "/" + nameIn(1, "c"), "", "", http.StatusOK},
			{"an apply that creates", "PATCH", "/" + nameIn(0, "d") + "?fieldManager=t", applyPatch, body(other, nameIn(0, "d")), refused},
			{"own apply that creates", "PATCH", "/" + nameIn(1, "d") + "?fieldManager=t", applyPatch, body(own, nameIn(1, "d")), http.StatusCreated},
			{"deletecollection", "DELETE", "", "", "", refused},
			{"deletecollection of a key", "DELETE", "?labelSelector=parent%3D" + other, "", "", refused},
			{"deletecollection of an own key", "DELETE", "?labelSelector=parent%3D" + own + "&fieldSelector=metadata.name!%3D" + mine, "", "", http.StatusOK},
		} {
			headers := []string{}
			if c.contentType != "" {
				headers = []string{"Content-Type", c.contentType}
			}
			code, answer := p.do(c.method, p.secretsPath()+c.path, c.body, headers...)
			assert.Equal(t, c.want, code, "%s (after a list: %t): %s", c.name, listed, answer)
		}
	}
	for _, contentType := range encodings {
		create := func(secret *corev1.Secret) (*corev1.Secret, error) {
			secret.Name, secret.GenerateName = "", "made-"
			return p.clientFor(contentType).CoreV1().Secrets(m.ns).Create(t.Context(), secret, metav1.CreateOptions{})
		}
		_, err := create(childOf(own, "x"))
		require.NoError(t, err)
		_, err = create(childOf(other, "x"))
		assert.True(t, apierrors.IsForbidden(err), err)
		keyless, err := create(&corev1.Secret{})
		require.NoError(t, err)
		assert.Zero(t, ownership.Slot(keyless.Name)%2)
	}
}

func TestAnInformerFollowsALiveHandoverOfKeys(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.addChild(nameIn(0, "parent"), "first")
	m.addChild(nameIn(1, "parent"), "second")
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByLabel), "0"))
	informer := informers.NewSharedInformerFactoryWithOptions(p.client, 0, informers.WithNamespace(m.ns)).Core().V1().Secrets().Informer()
	go informer.RunWithContext(t.Context())
	for i, shards := range []int{2, 1, 2} {
		if i > 0 {
			p.reassign(m.granted(layoutOf(shards, noLock, secretsByLabel), "0"))
		}
		await(t, "the cache", func() bool { return len(informer.GetStore().ListKeys()) == 2/shards })
		code, body := p.do(http.MethodPatch, m.secretsPath()+"/second", "{}", "Content-Type", mergePatch)
		assert.Equal(t, map[int]int{1: http.StatusOK, 2: http.StatusForbidden}[shards], code, body)
	}
}
