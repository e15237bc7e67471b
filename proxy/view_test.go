package proxy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const (
	protobuf = "application/vnd.kubernetes.protobuf"
	asTable  = "application/json;as=Table;g=meta.k8s.io;v=v1"
)

var (
	encodings = map[string]string{"JSON": "application/json", "protobuf": protobuf}
	testNames = regexp.MustCompile(`[a-z]-(mine|theirs)-[0-9]+`)
)

// namesIn returns the test objects that a response mentions, in any encoding.
func namesIn(body string) []string {
	return slices.Compact(slices.Sorted(slices.Values(testNames.FindAllString(body, -1))))
}

// halfAndHalf starts a pod of shard 0 of 2, over Secrets of both shards with and without slot labels.
// Those of the other shard sort first.
func halfAndHalf(t *testing.T) (p *pod, mine []string) {
	m := newMesh(t)
	for i, prefix := range []string{"a-theirs", "b-theirs", "c-theirs", "d-mine", "e-theirs", "f-theirs", "g-mine", "h-mine", "i-theirs"} {
		name := nameIn(1, prefix)
		if strings.HasSuffix(prefix, "mine") {
			name = nameIn(0, prefix)
			mine = append(mine, name)
		}
		labels := []string{"rank", strconv.Itoa(i)}
		if i%2 == 1 {
			labels = append(labels, ownership.NameSlotLabel, strconv.Itoa(ownership.Slot(name)))
		}
		m.addSecret(name, labels...)
	}
	await(t, "the apiserver's cache", func() bool {
		list, err := m.admin.CoreV1().Secrets(m.ns).List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		return err == nil && len(list.Items) == 9
	})
	return m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0")), mine
}

func (p *pod) clientFor(contentType string) kubernetes.Interface {
	config := rest.CopyConfig(p.config)
	config.ContentType, config.AcceptContentTypes = contentType, contentType
	return kubernetes.NewForConfigOrDie(config)
}

func TestListsAreFiltered(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	for name, c := range map[string]struct {
		query   string
		headers []string
	}{
		"plain":                   {},
		"from the cache":          {query: "resourceVersion=0"},
		"watch=false":             {query: "watch=FALSE"},
		"watch=0":                 {query: "watch=0"},
		"pretty":                  {query: "pretty=true"},
		"gzip":                    {headers: []string{"Accept-Encoding", "gzip"}},
		"protobuf":                {headers: []string{"Accept", protobuf}},
		"CBOR":                    {headers: []string{"Accept", "application/cbor"}},
		"YAML":                    {headers: []string{"Accept", "application/yaml"}},
		"Table":                   {headers: []string{"Accept", asTable}},
		"Table without objects":   {query: "includeObject=None", headers: []string{"Accept", asTable}},
		"Table with objects":      {query: "includeObject=Object&pretty=1", headers: []string{"Accept", asTable}},
		"metadata only":           {headers: []string{"Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}},
		"a stray upgrade":         {headers: []string{"Connection", "Upgrade", "Upgrade", "h2c"}},
		"a parameter that is bad": {query: "a;b=%zz"},
	} {
		code, body := p.do(http.MethodGet, p.secretsPath()+"?"+c.query, "", c.headers...)
		require.Equal(t, http.StatusOK, code, "%s: %s", name, body)
		assert.Equal(t, mine, namesIn(body), name)
		assert.True(t, name == "protobuf" || json.Valid([]byte(body)), "%s: %s", name, body)
	}

	list, err := metadata.NewForConfigOrDie(p.config).Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(p.ns).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Equal(t, mine, namesIn(fmt.Sprint(list.Items)), "metadata only, in protobuf")
	assert.Len(t, list.Items, len(mine))

	code, _ := p.do(http.MethodGet, p.secretsPath()+"/"+nameIn(1, "a-theirs"), "")
	assert.Equal(t, http.StatusOK, code, "a GET by name passes")
}

func TestTheApiserverFiltersWhatIsLabelled(t *testing.T) {
	t.Parallel()
	p, _ := halfAndHalf(t)
	p.do(http.MethodGet, p.secretsPath(), "")
	assert.Contains(t, p.metrics(), `ctrlmesh_proxy_filtered_objects_total{group="",resource="secrets"} 4`+"\n", "6 are another shard's, and 2 of them labelled")
}

func TestCallersSelectorIsKept(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t) // Their ranks are 3, 6 and 7.
	for _, c := range []struct{ selectors, want []string }{
		{[]string{"rank!=6"}, []string{mine[0], mine[2]}},
		{[]string{"!absent"}, mine},
		{[]string{"!rank"}, nil},
		{[]string{"rank>3"}, mine[1:]},
		{[]string{"rank in (0,3)"}, mine[:1]},
		{[]string{" "}, mine},
		{[]string{"rank=3", "rank=6"}, mine[:1]},
		{[]string{"", "rank=6"}, mine},
	} {
		code, body := p.do(http.MethodGet, p.secretsPath()+"?"+url.Values{"labelSelector": c.selectors}.Encode(), "")
		require.Equal(t, http.StatusOK, code, body)
		assert.Equal(t, c.want, namesIn(body), c.selectors)
	}
	for _, bad := range []string{"rank in (1", "rank,", "!"} {
		code, _ := p.do(http.MethodGet, p.secretsPath()+"?labelSelector="+url.QueryEscape(bad), "")
		assert.Equal(t, http.StatusBadRequest, code, bad)
	}
}

func TestPagesAreNotEmptyWhileOwnObjectsRemain(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	for name, contentType := range encodings {
		options := metav1.ListOptions{Limit: 1}
		for _, want := range mine {
			page, err := p.clientFor(contentType).CoreV1().Secrets(p.ns).List(t.Context(), options)
			require.NoError(t, err)
			require.Len(t, page.Items, 1, name)
			assert.Equal(t, want, page.Items[0].Name, name)
			options.Continue = page.Continue
		}
		page, err := p.clientFor(contentType).CoreV1().Secrets(p.ns).List(t.Context(), options)
		require.NoError(t, err)
		assert.Empty(t, page.Items, name)
		assert.Empty(t, page.Continue, name)
	}
}

func TestWatchesAreFiltered(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	old := "/api/v1/watch/namespaces/" + p.ns + "/secrets"
	streams := map[string]*http.Response{}
	for _, path := range []string{"?watch=true", "?watch=True", "?watch=1", "?watch=", "?watch", "?watch=no", "?&watch=true", "?watch=true&pretty=true"} {
		streams[path] = p.open(http.MethodGet, p.secretsPath()+path, "")
	}
	streams["old path"] = p.open(http.MethodGet, old, "")
	for _, accept := range []string{protobuf, asTable, "application/cbor", "application/cbor-seq", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"} {
		streams[accept] = p.open(http.MethodGet, p.secretsPath()+"?watch=1", "", "Accept", accept, "Accept-Encoding", "gzip")
	}
	foreign := p.open(http.MethodGet, old+"/"+nameIn(1, "a-theirs")+"?timeoutSeconds=3", "")
	p.modify(p.secretsPath() + "/" + mine[0])
	for name, resp := range streams {
		body := initialEvents(t, resp)
		assert.Equal(t, mine, namesIn(body), name)
		assert.Equal(t, len(mine), strings.Count(body, "ADDED"), name)
		if name == asTable {
			first, _, _ := strings.Cut(body, "\n")
			assert.Contains(t, first, `"columnDefinitions":[{"name":"Name"`)
		}
	}
	assert.Empty(t, readAll(t, foreign))
}

func TestStreamingListEndsWithItsBookmark(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	for name, contentType := range encodings {
		w, err := p.clientFor(contentType).CoreV1().Secrets(p.ns).Watch(t.Context(), metav1.ListOptions{
			SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
		})
		require.NoError(t, err)
		var got []string
		event := next(t, w)
		for ; event.Type == watch.Added; event = next(t, w) {
			got = append(got, event.Object.(*corev1.Secret).Name)
		}
		w.Stop()
		assert.ElementsMatch(t, mine, got, name)
		require.Equal(t, watch.Bookmark, event.Type, "%s: %v", name, event.Object)
		assert.Equal(t, "true", event.Object.(*corev1.Secret).Annotations[metav1.InitialEventsAnnotationKey], name)
	}
}

func TestLabellingIsAPlainModification(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	// The resource is quiet, so this returns only if the headers come at once.
	w, err := p.client.CoreV1().Secrets(m.ns).Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer w.Stop()
	for _, name := range []string{nameIn(1, "a-theirs"), nameIn(0, "b-mine")} {
		m.addSecret(name)
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%d"}}}`, ownership.NameSlotLabel, ownership.Slot(name))
		_, err := m.admin.CoreV1().Secrets(m.ns).Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(t, err)
		require.NoError(t, m.admin.CoreV1().Secrets(m.ns).Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	for _, want := range []watch.EventType{watch.Added, watch.Modified, watch.Deleted} {
		event := next(t, w)
		assert.Equal(t, want, event.Type)
		assert.Equal(t, nameIn(0, "b-mine"), event.Object.(*corev1.Secret).Name)
	}
}

func TestCustomResourcesByNamespace(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	admin, things := dynamic.NewForConfigOrDie(env.Config(t)), m.defineThings()
	namespaces := []string{nameIn(0, m.ns+"-x"), nameIn(1, m.ns+"-x"), nameIn(1, m.ns+"-shared")}
	for i, name := range []string{"a-mine-0", "b-theirs-0", "c-mine-0"} {
		_, err := m.admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaces[i]}}, metav1.CreateOptions{})
		require.NoError(t, err)
		thing := &unstructured.Unstructured{}
		// A field before the metadata claims to be in an own namespace.
		require.NoError(t, thing.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"kind":"Thing","data":{"metadata":{"name":"x","namespace":%q}},"metadata":{"name":%q}}`,
			things.GroupVersion(), namespaces[0], name)))
		await(t, "the CRD to be served", func() bool {
			_, err := admin.Resource(things).Namespace(namespaces[i]).Create(t.Context(), thing, metav1.CreateOptions{})
			return err == nil
		})
	}
	resource := ownership.Resource{Group: things.Group, Resource: "things", Label: ownership.NamespaceSlotLabel, Shared: namespaces[2:]}
	p := m.startPod(m.granted(layoutOf(2, noLock, resource), "0"))
	path, want := "/apis/"+things.GroupVersion().String()+"/things", []string{"a-mine-0", "c-mine-0"}

	var body string
	await(t, "the apiserver's cache", func() bool {
		code, text := p.do(http.MethodGet, path, "")
		body = text
		return code == http.StatusOK
	})
	assert.Less(t, strings.Index(body, `"items"`), strings.Index(body, `"kind":"ThingList"`))
	assert.Equal(t, want, namesIn(body))
	resp := p.open(http.MethodGet, path+"?watch=true", "")
	m.modify("/apis/" + things.GroupVersion().String() + "/namespaces/" + namespaces[0] + "/things/" + want[0])
	assert.Equal(t, want, namesIn(initialEvents(t, resp)))

	var got []string
	for options := (metav1.ListOptions{Limit: 1}); len(got) == 0 || options.Continue != ""; {
		page, err := dynamic.NewForConfigOrDie(p.config).Resource(things).List(t.Context(), options)
		require.NoError(t, err)
		require.True(t, len(page.Items) == 1 || page.GetContinue() == "" && len(got) > 0)
		got, options.Continue = append(got, namesIn(fmt.Sprint(page.Items))...), page.GetContinue()
	}
	assert.ElementsMatch(t, want, got)
}

func (m *mesh) defineThings() schema.GroupVersionResource {
	crd := &unstructured.Unstructured{}
	require.NoError(m.t, crd.UnmarshalJSON([]byte(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"things.`+m.ns+`.test"},
		"spec":{"group":"`+m.ns+`.test","scope":"Namespaced","names":{"plural":"things","kind":"Thing"},"versions":[{"name":"v1","served":true,"storage":true,
		"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`)))
	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	_, err := dynamic.NewForConfigOrDie(env.Config(m.t)).Resource(crds).Create(m.t.Context(), crd, metav1.CreateOptions{})
	require.NoError(m.t, err)
	return schema.GroupVersionResource{Group: m.ns + ".test", Version: "v1", Resource: "things"}
}
