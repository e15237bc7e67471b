package overlay

import (
	"bytes"
	"cmp"
	"net/http"
	"path"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/diff"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// attempts is how often a dry run is made because the stored object changed meanwhile.
const attempts = 4

// target is the object of an update or a patch, in its three forms. Each may be nil.
type target struct {
	id preview.Object
	// stored is the cluster's, shown is what the copy would see of that, and current has the copy's writes.
	stored, shown, current *object
	// known is false if the operator may not read it.
	known bool
}

// target reads the stored object, unless it is given one.
func (c *call) target(name string, stored *object) (t target, err error) {
	if t = (target{id: c.id(name), stored: stored, known: true}); stored == nil {
		t.stored, t.known, err = c.stored(name)
	}
	t.shown = c.present(c.resource(), t.stored)
	t.current = c.current(t.id, t.shown)
	return t, err
}

// backed reports whether the copy's object is a version of the stored one, so that a dry run against that says something.
func (t target) backed() bool {
	return t.stored != nil && t.current != nil && t.stored.GetUID() == t.current.GetUID()
}

func (c *call) write() (*http.Response, error) {
	meta, _ := wire.ObjectMeta(c.info.ContentType, c.info.Body) // The apiserver will say what is wrong with it.
	id := c.id(cmp.Or(c.info.Name, meta.Name))
	defer c.lock(id)()
	try := c.change
	if c.info.Verb == request.Create {
		try = c.create
	}
	result, err := try(id)
	if err == nil && !c.info.DryRun {
		id.Name = cmp.Or(id.Name, meta.GenerateName+"*")
		c.noteResult(id, result)
	}
	return result.Response, err
}

// asSent is the operator's own request.
func (c *call) asSent() outgoing {
	return outgoing{method: c.r.Method, path: c.path(c.info.Name, c.info.Subresource), query: c.info.Query, contentType: c.info.ContentType, body: c.info.Body}
}

// change tries an update or a patch.
func (c *call) change(id preview.Object) (answer, error) {
	_, overlaid := c.lookup(id)
	sent, _ := c.info.MetadataInBody()
	listed := c.takeListed(id)
	if listed != nil && (overlaid || sent.ResourceVersion != "" && sent.ResourceVersion != listed.GetResourceVersion()) {
		listed = nil
	}
	for attempt := 1; ; attempt, listed = attempt+1, nil {
		t, err := c.target(id.Name, listed)
		if err != nil {
			return answer{}, err
		}
		if t.current == nil {
			return c.changeMissing(t)
		}
		if !overlaid && c.outsideSample() {
			return answer{Response: c.respond(http.StatusOK, t.current)}, nil
		}
		if sent.ResourceVersion != "" && sent.ResourceVersion != t.current.GetResourceVersion() {
			if !overlaid { // It has changed in the cluster, of which no watch tells the copy.
				c.keep(id, t.current, t.current.DeepCopy(), true)
			}
			return refusal(http.StatusConflict, metav1.StatusReasonConflict, "the object has been modified; please apply your changes to the latest version"), nil
		}
		try := c.changeOwn
		if t.backed() && c.spec.TrustStatus && c.info.Subresource == "status" {
			try = c.changeStatus
		} else if t.backed() {
			try = c.changeStored
		}
		result, err := try(t)
		overtaken := result.status.Reason == metav1.StatusReasonConflict || listed != nil && result.object == nil ||
			t.backed() && result.object != nil && result.object.GetResourceVersion() != t.stored.GetResourceVersion()
		if err != nil || !overtaken || attempt == attempts {
			return c.keepChange(t, result), err
		}
	}
}

// outsideSample reports whether a change is to a namespace that a rebuild leaves as it is. The round before has tried all
// that the operator does there.
func (c *call) outsideSample() bool {
	rebuild, namespace := c.setup.Load().Rebuild, c.info.ObjectNamespace()
	return rebuild != nil && !rebuild.Samples(namespace) && namespace != c.pod.Namespace && (c.info.Subresource == "" || c.info.Subresource == "status")
}

// changeMissing tries a write to an object that the copy cannot see.
func (c *call) changeMissing(t target) (answer, error) {
	if t.known && !c.info.IsApply() && (t.stored != nil || !c.info.MayCreate()) {
		return answer{Response: request.NotFound(c.info.GroupResource(), t.id.Name)}, nil
	}
	result, err := c.send(c.asSent())
	switch {
	case err != nil || c.info.Subresource != "" && t.known:
		return result, err
	case result.StatusCode == http.StatusOK && !t.known:
		result.status.Message = "the operator may not read the stored object, so the difference is unknown"
		return result, nil
	case result.StatusCode == http.StatusOK, c.info.IsApply() && (result.StatusCode == http.StatusNotFound && c.inNewNamespace() || c.missesOwn(result)):
		if result.object = c.asNew(c.info.ContentType, c.info.Body); result.object == nil {
			return refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, "as a new object, it lacks required fields"), nil
		}
	}
	return c.keepNew(result), nil
}

// changeStored has the apiserver judge the write against the stored object. The result has that object's version.
func (c *call) changeStored(t target) (answer, error) {
	out := c.asSent()
	contentType, body, err := wire.Normalize(out.contentType, out.body)
	_, overlaid := c.lookup(t.id)
	switch {
	case err != nil || !overlaid && t.shown == t.stored:
		return c.send(out)
	case c.info.Verb == request.Patch && !c.info.IsApply() && c.info.Subresource != "scale":
		patched, err := patch(t.current, contentType, body)
		if err != nil {
			return refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, err.Error()), nil
		}
		asStored(patched, t.stored)
		out.contentType = string(types.MergePatchType)
		out.body, err = jsonpatch.CreateMergePatch(encode(t.stored), encode(patched))
		if err != nil {
			return answer{}, err
		}
	case c.info.Verb == request.Update || c.info.IsApply():
		out.contentType = contentType
		if out.body, err = wire.EditMeta(contentType, body, func(meta *metav1.ObjectMeta) {
			if meta.ResourceVersion != "" {
				meta.ResourceVersion, meta.Generation, meta.DeletionTimestamp = t.stored.GetResourceVersion(), t.stored.GetGeneration(), t.stored.GetDeletionTimestamp()
			}
		}); err != nil {
			return c.send(c.asSent())
		}
	}
	result, err := c.send(out)
	if result.object != nil && c.info.Subresource != "scale" && (c.info.IsApply() || c.info.Subresource != "" && c.info.Subresource != "status") {
		result.object = c.carryOver(t, result.object)
	}
	return result, err
}

// carryOver is for a write that the apiserver has made to the stored object rather than to the copy's. What it changes, when
// compared with that manager's last, is changed in the copy's too.
func (c *call) carryOver(t target, result *object) *object {
	manager, previous := c.info.Query.Get("fieldManager")+"/"+c.info.Subresource, cmp.Or(t.shown, t.stored)
	c.update(t.id, func(e *entry) {
		if previous = cmp.Or(decode(e.applied[manager]), previous); !c.info.DryRun {
			applied := encode(result)
			if e.applied == nil {
				e.applied = map[string][]byte{}
			}
			c.bytes, e.applied[manager] = c.bytes+len(applied)-len(e.applied[manager]), applied
		}
	})
	carried := carry(previous, result, t.current)
	if _, body, _ := wire.Normalize(c.info.ContentType, c.info.Body); c.info.IsApply() && decode(body) != nil {
		mergeFields(carried.Object, within(result.Object, decode(body).Object)) // Another write may have changed what it applies again.
	}
	carried.SetResourceVersion(result.GetResourceVersion())
	return carried
}

// changeOwn tries a write to an object that only the overlay has. The apiserver can say whether the operator may, and fill in defaults.
func (c *call) changeOwn(t target) (answer, error) {
	result, err := c.send(c.asSent())
	if err != nil || result.StatusCode == http.StatusForbidden {
		return result, err
	}
	contentType, body, err := wire.Normalize(c.info.ContentType, c.info.Body)
	sent := decode(body)
	if err == nil && c.info.Verb == request.Patch {
		if sent, err = patch(t.current, contentType, body); err == nil {
			contentType, body = jsonType, encode(sent)
		}
	}
	if err != nil {
		return refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, err.Error()), nil
	}
	if c.info.Subresource == "" {
		sent = c.asNew(contentType, body)
	}
	if sent == nil { // Of protobuf, only the metadata can be read without the apiserver.
		meta, _ := c.info.MetadataInBody()
		sent = t.current.DeepCopy()
		sent.SetLabels(meta.Labels)
		sent.SetAnnotations(meta.Annotations)
		sent.SetFinalizers(meta.Finalizers)
	}
	return answer{Response: c.respond(http.StatusOK, sent.DeepCopy()), object: sent}, nil
}

// keepChange takes from a result what the write was for, and leaves the rest of the copy's object as it is.
func (c *call) keepChange(t target, result answer) answer {
	if result.object == nil {
		return result
	}
	next := t.current.DeepCopy()
	switch c.info.Subresource {
	case "status":
		copyField(next, result.object, "status")
	case "scale":
		replicas, _, _ := unstructured.NestedInt64(result.object.Object, "spec", "replicas")
		_ = unstructured.SetNestedField(next.Object, replicas, "spec", "replicas") // Only what has a spec can be scaled.
	default:
		if next = result.object; c.hasStatusSubresource() {
			copyField(next, t.current, "status")
		}
		asStored(next, t.current)
	}
	if changed := diff.Fields(encode(t.current), encode(next)); len(changed) > 0 && !c.info.DryRun {
		if next.GetGeneration() > 0 && slices.ContainsFunc(changed, func(f diff.Field) bool {
			return !strings.HasPrefix(f.Path, "metadata") && !strings.HasPrefix(f.Path, "status")
		}) {
			next.SetGeneration(next.GetGeneration() + 1)
		}
		c.keep(t.id, t.current, next, next.GetDeletionTimestamp() == nil || len(next.GetFinalizers()) > 0)
	}
	if c.info.Subresource != "scale" {
		result.Response = c.respond(http.StatusOK, next)
	}
	return result
}

// asStored gives an object the metadata that only the apiserver sets.
func asStored(to, from *object) {
	for _, key := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"} {
		copyField(to, from, "metadata", key)
	}
}

func copyField(to, from *object, path ...string) {
	unstructured.RemoveNestedField(to.Object, path...)
	if value, found, _ := unstructured.NestedFieldNoCopy(from.Object, path...); found {
		_ = unstructured.SetNestedField(to.Object, value, path...) // The path is through objects in both.
	}
}

func (c *call) hasStatusSubresource() bool {
	resource := c.info.CollectionPath("")
	if has, known := c.withStatus.Load(resource); known {
		return has.(bool)
	}
	discovery, _ := c.send(outgoing{path: path.Dir(resource)})
	if discovery.object == nil {
		return true // Most have.
	}
	has := bytes.Contains(encode(discovery.object), []byte(`"`+c.info.Resource+`/status"`))
	c.withStatus.Store(resource, has)
	return has
}

func refusal(code int, reason metav1.StatusReason, message string) answer {
	return answer{Response: request.Refuse(code, reason, message)}
}
