package overlay

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const jsonType = "application/json"

// call is one request of the operator's.
type call struct {
	*Overlay
	r    *http.Request
	info *request.Info
	next http.RoundTripper
}

// Stage is the overlay's place in the chain. What it leaves alone, the guard either lets through or refuses.
func (o *Overlay) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	c := &call{o, r, info, next}
	o.seen.noteRequest(r, info)
	switch {
	case !info.IsResourceRequest || info.IsConnect() || info.IsQuestion() || strings.HasPrefix(r.Header.Get("Accept"), jsonType+";as=Table"):
	case info.IsList():
		return c.list()
	case info.IsWatch():
		return c.watch()
	case info.Verb == request.Get && (info.Subresource == "" || info.Subresource == "status"):
		return c.get()
	case info.IsDelete():
		return c.delete()
	case info.IsWrite() && info.HonoursDryRun(o.spec.DryRunGroups):
		return c.write()
	}
	return next.RoundTrip(r)
}

func (c *call) resource() string { return c.info.GroupResource().String() }

func (c *call) id(name string) preview.Object {
	return preview.Object{Resource: c.resource(), Namespace: c.info.ObjectNamespace(), Name: name}
}

func (c *call) path(name ...string) string {
	return path.Join(c.info.CollectionPath(c.info.ObjectNamespace()), path.Join(name...))
}

// answer is a whole response. Its object is nil unless it is a success.
type answer struct {
	*http.Response
	object *object
	status metav1.Status
}

// outgoing is a request that the overlay makes with the operator's credentials.
type outgoing struct {
	method, path        string
	query               url.Values
	accept, contentType string
	body                []byte
}

func (c *call) open(out outgoing) (*http.Response, error) {
	r := c.r.Clone(c.r.Context())
	r.Method, r.URL = cmp.Or(out.method, http.MethodGet), &url.URL{Path: out.path, RawQuery: out.query.Encode()}
	r.Header.Set("Accept", cmp.Or(out.accept, jsonType))
	for _, header := range []string{"Accept-Encoding", "Upgrade", "Connection"} {
		r.Header.Del(header)
	}
	info, err := request.Parse(r)
	if err != nil {
		return nil, err
	}
	r = r.WithContext(request.With(r.Context(), info))
	if r.Body, r.GetBody, r.ContentLength = nil, nil, 0; out.method != "" {
		r = request.WithBody(r, out.contentType, out.body)
	}
	return c.next.RoundTrip(r)
}

func (c *call) send(out outgoing) (answer, error) {
	resp, err := c.open(out)
	if err != nil {
		return answer{}, err
	}
	defer func(body io.Closer) { _ = body.Close() }(resp.Body)
	body, err := io.ReadAll(resp.Body)
	result := answer{Response: resp}
	if resp.StatusCode < http.StatusMultipleChoices {
		result.object = decode(body)
	} else {
		_ = json.Unmarshal(body, &result.status) // Not every error is a Status.
	}
	request.Replace(resp, body)
	return result, err
}

// stored reads an object from the cluster. known is false if the operator may neither get nor list it.
func (c *call) stored(name string) (found *object, known bool, err error) {
	got, err := c.send(outgoing{path: c.path(name)})
	if err != nil || got.StatusCode != http.StatusForbidden {
		return got.object, err == nil && (got.object != nil || got.StatusCode == http.StatusNotFound), err
	}
	// Many operators may list and watch, but not get.
	listed, err := c.send(outgoing{path: c.path(), query: request.ByName(name)})
	if items := itemsOf(listed.object); len(items) > 0 {
		found = items[0]
	}
	return found, listed.object != nil, err
}

// itemsOf returns a list's objects, each with its kind.
func itemsOf(list *object) (items []*object) {
	if list == nil {
		return nil
	}
	elements, _ := list.Object["items"].([]any)
	for _, element := range elements {
		if fields, ok := element.(map[string]any); ok {
			fields["apiVersion"], fields["kind"] = list.GetAPIVersion(), strings.TrimSuffix(list.GetKind(), "List")
			items = append(items, &object{Object: fields})
		}
	}
	return items
}

func (c *call) wantsMetadata() bool {
	return strings.Contains(c.r.Header.Get("Accept"), "as=PartialObjectMetadata")
}

// served returns an object in the form that the request asks for.
func (c *call) served(whole *object) []byte {
	if c.wantsMetadata() {
		return encode(&object{Object: map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": whole.Object["metadata"]}})
	}
	if version := path.Join(c.info.APIGroup, c.info.APIVersion); whole.GetAPIVersion() != version {
		c.seen.noteUnconverted(c.resource())
		whole.SetAPIVersion(version)
	}
	return encode(whole)
}

func (c *call) respond(code int, whole *object) *http.Response {
	return request.Respond(code, jsonType, c.served(whole))
}
