package overlay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

func (c *call) create(id preview.Object) (answer, error) {
	e, overlaid := c.lookup(id)
	if overlaid && e.exists() {
		// Any operator whose cache lags does that, so it is no failure.
		return refusal(http.StatusConflict, metav1.StatusReasonAlreadyExists, fmt.Sprintf("%s %q already exists", id.Resource, id.Name)), nil
	}
	out := c.asSent()
	out.path = c.path()
	result, err := c.send(out)
	switch {
	case err != nil:
		return result, err
	case result.status.Reason == metav1.StatusReasonAlreadyExists:
		// It has passed validation, and only a stored object that the copy does not see is in the way.
		t, err := c.target(id.Name, nil)
		if err != nil || !overlaid && (t.shown != nil || t.stored == nil) {
			return result, err
		}
		result.object = cmp.Or(c.asNew(out.contentType, out.body), t.stored)
	case result.StatusCode == http.StatusNotFound && c.inNewNamespace():
		result.object = c.asNew(out.contentType, out.body)
	case c.missesOwn(result):
		result.object = cmp.Or(c.asNew(out.contentType, out.body), c.sentMetadata())
	}
	return c.keepNew(result), nil
}

func (c *call) keepNew(result answer) answer {
	made := result.object
	if made == nil {
		return result
	}
	made.SetUID(uuid.NewUUID())
	made.SetCreationTimestamp(metav1.Now())
	if !c.info.DryRun {
		c.keep(c.id(made.GetName()), nil, made, true)
	}
	return answer{Response: c.respond(http.StatusCreated, made), object: made}
}

func (c *call) inNewNamespace() bool {
	_, overlaid := c.lookup(preview.Object{Resource: "namespaces", Name: c.info.ObjectNamespace()})
	return overlaid
}

// asNew returns what the apiserver would make of a body as a new object. It asks under another name, and for a namespace that
// only the overlay has, in the copy's own. Failing that it returns the body as it is, or nil if that is protobuf
// or lacks required fields. Any other complaint may be about the stored object's address or quota.
func (c *call) asNew(contentType string, body []byte) *object {
	contentType, body, err := wire.Normalize(contentType, body)
	if err != nil {
		return nil
	}
	var name, alias string
	namespace := c.info.ObjectNamespace()
	if c.inNewNamespace() {
		namespace = c.pod.Namespace
	}
	renamed, err := wire.EditMeta(contentType, body, func(meta *metav1.ObjectMeta) {
		name = cmp.Or(meta.Name, meta.GenerateName+utilrand.String(5))
		alias = name[:max(1, len(name)-8)] + utilrand.String(8)
		meta.Name, meta.Namespace, meta.ResourceVersion, meta.UID = alias, namespace, "", ""
	})
	if format, _ := wire.FormatOf(contentType); err == nil {
		result, _ := c.send(outgoing{method: http.MethodPost, path: c.info.CollectionPath(namespace), query: c.fieldManager(), contentType: format.ContentType(), body: renamed})
		if apierrors.HasStatusCause(&apierrors.StatusError{ErrStatus: result.status}, metav1.CauseTypeFieldValueRequired) {
			return nil
		} else if result.object != nil {
			body = bytes.ReplaceAll(encode(result.object), []byte(alias), []byte(name))
		}
	}
	made := decode(body)
	if made != nil {
		made.SetName(name)
		made.SetNamespace(c.info.ObjectNamespace())
	}
	return made
}

func (c *call) fieldManager() url.Values {
	return url.Values{"fieldManager": c.info.Query["fieldManager"]}
}

var notFound = regexp.MustCompile(`"([^"]+)" not found`)

// missesOwn reports whether a create was refused for want of an object that only the overlay has, such as a RoleBinding's Role or a
// Pod's ServiceAccount.
func (c *call) missesOwn(result answer) bool {
	missed := notFound.FindStringSubmatch(result.status.Message)
	if result.object != nil || missed == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, e := range c.entries {
		if id.Name == missed[1] && (id.Namespace == "" || id.Namespace == c.info.ObjectNamespace()) && e.exists() {
			return true
		}
	}
	return false
}

// sentMetadata returns as much of a protobuf body as can be read without the apiserver, or nil.
func (c *call) sentMetadata() *object {
	sent, err := c.info.MetadataInBody()
	if sent.TypeMeta = wire.ProtoType(c.info.Body); err != nil || sent.Kind == "" {
		return nil
	}
	sent.Namespace, sent.Name = c.info.ObjectNamespace(), cmp.Or(sent.Name, sent.GenerateName+utilrand.String(5))
	body, _ := json.Marshal(sent) // Metadata always encodes.
	return decode(body)
}
