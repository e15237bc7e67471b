package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// pageSize is how many of the cluster's objects are held at a time.
const pageSize = "250"

func (c *call) get() (*http.Response, error) {
	got, err := c.send(outgoing{path: c.path(c.info.Name, c.info.Subresource)})
	if err != nil || got.object == nil && got.StatusCode != http.StatusNotFound {
		return got.Response, err
	}
	c.seen.noteSecret(c.resource(), got.object, math.MaxInt)
	if current := c.current(c.id(c.info.Name), c.present(c.resource(), got.object)); current != nil {
		return c.respond(http.StatusOK, current), nil
	}
	return request.NotFound(c.info.GroupResource(), c.info.Name), nil
}

// selection is what a list, a watch or a deletecollection is for.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

// selection goes by the URL as the earlier stages have left it.
func (c *call) selection() (s selection, err error) {
	query := c.r.URL.Query()
	if s.labels, err = labels.Parse(query.Get("labelSelector")); err != nil {
		return s, err
	}
	if s.fields, err = fields.ParseSelector(query.Get("fieldSelector")); err == nil && c.info.Name != "" && query.Get("fieldSelector") == "" {
		s.fields = fields.OneTermEqualSelector(metav1.ObjectNameField, c.info.Name)
	}
	s.namespace = c.info.ObjectNamespace()
	return s, err
}

func (s selection) query() url.Values {
	return url.Values{"labelSelector": {s.labels.String()}, "fieldSelector": {s.fields.String()}}
}

// has takes the labels from a revision. The fields that can be selected by seldom change.
func (s selection) has(whole *object, at revision) bool {
	values := fields.Set{}
	for _, requirement := range s.fields.Requirements() {
		if value, found, _ := unstructured.NestedFieldNoCopy(whole.Object, strings.Split(requirement.Field, ".")...); found {
			values[requirement.Field] = fmt.Sprint(value)
		}
	}
	return at.exists && (s.namespace == "" || s.namespace == whole.GetNamespace()) && s.labels.Matches(at.labels) && s.fields.Matches(values)
}

// listing is the objects of a selection as of one version of the overlay.
type listing struct {
	apiVersion, kind string
	version          uint64
	objects          iter.Seq2[*object, error]
}

// beginList returns the apiserver's refusal, or a listing that reads further pages as it goes.
func (c *call) beginList(s selection) (*listing, *http.Response, error) {
	out := outgoing{path: c.path(), query: s.query()}
	if out.query.Set("limit", pageSize); c.wantsMetadata() {
		out.accept = jsonType + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + jsonType
	}
	page, err := c.send(out)
	if page.object == nil {
		return nil, page.Response, err
	}
	own, version := c.changesSince(c.resource(), 0)
	l := &listing{apiVersion: page.object.GetAPIVersion(), kind: strings.TrimSuffix(page.object.GetKind(), "List"), version: version}
	l.objects = func(yield func(*object, error) bool) {
		counts := map[string]int{}
		for stored, err := range c.pages(out, page.object) {
			if err != nil {
				yield(nil, err)
				return
			}
			c.seen.noteListed(c.resource(), stored, counts)
			id := preview.Object{Resource: c.resource(), Namespace: stored.GetNamespace(), Name: stored.GetName()}
			if !c.wantsMetadata() {
				c.listed.remember(id, stored)
			}
			e, changed := c.lookup(id)
			if shown := c.present(c.resource(), stored); shown != nil && (!changed || e.history[1].version > version) && !yield(shown, nil) {
				return
			}
		}
		c.seen.noteCounts(c.resource(), counts)
		for _, e := range own {
			if last := decode(e.last); s.has(last, e.at(version)) && !yield(last, nil) {
				return
			}
		}
	}
	return l, nil, nil
}

func (c *call) pages(out outgoing, page *object) iter.Seq2[*object, error] {
	return func(yield func(*object, error) bool) {
		for {
			for _, item := range itemsOf(page) {
				if !yield(item, nil) {
					return
				}
			}
			if page.GetContinue() == "" {
				return
			}
			out.query.Set("continue", page.GetContinue())
			next, err := c.send(out)
			if page = next.object; page == nil {
				yield(nil, cmp.Or(err, errors.New(next.status.Message)))
				return
			}
		}
	}
}

// changesSince returns copies of the entries that have changed after a version, in the order of their last changes.
func (o *Overlay) changesSince(resource string, since uint64) (changed []entry, now uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	log := o.log[resource]
	start, _ := slices.BinarySearchFunc(log, since+1, func(c change, v uint64) int { return cmp.Compare(c.version, v) })
	for _, c := range log[start:] {
		if c.entry.at(o.version).version == c.version {
			changed = append(changed, *c.entry)
		}
	}
	return changed, o.version
}

// list answers with all objects at once, as a server may whatever the limit.
func (c *call) list() (*http.Response, error) {
	s, err := c.selection()
	if err != nil {
		return request.BadRequest("cannot read the selector", err), nil
	}
	l, refusal, err := c.beginList(s)
	if l == nil {
		return refusal, err
	}
	reader, writer := io.Pipe()
	go func() {
		_, err := fmt.Fprintf(writer, `{"kind":"%sList","apiVersion":%q,"metadata":{"resourceVersion":"%d"},"items":[`, l.kind, l.apiVersion, l.version)
		separator := ""
		for item, failure := range l.objects {
			if err = cmp.Or(err, failure); err != nil {
				break
			}
			_, err = writer.Write(append([]byte(separator), c.served(item)...))
			separator = ","
		}
		if err == nil {
			_, err = io.WriteString(writer, "]}\n")
		}
		writer.CloseWithError(err)
	}()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {jsonType}}, ContentLength: -1, Body: reader}, nil
}
