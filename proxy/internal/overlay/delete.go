package overlay

import (
	"net/http"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// delete sends nothing but reads: the apiserver ignores dryRun in the URL of a delete that has a body.
func (c *call) delete() (*http.Response, error) {
	if c.info.Name != "" {
		return c.deleteOne(c.info.Name, nil)
	}
	s, err := c.selection()
	if err != nil {
		return request.BadRequest("cannot read the selector", err), nil
	}
	c.r = c.r.Clone(c.r.Context())
	c.r.Header.Set("Accept", jsonType) // The overlay keeps whole objects.
	l, _, err := c.beginList(s)
	if err != nil || l == nil {
		c.noteFailure(c.id("*"), "the operator deletes a collection that it may not list, so what goes is unknown")
		return request.Success(), err
	}
	for item, err := range l.objects {
		if err == nil {
			_, err = c.deleteOne(item.GetName(), item)
		}
		if err != nil {
			return nil, err
		}
	}
	return request.Success(), nil
}

// deleteOne reads the object unless it is given.
func (c *call) deleteOne(name string, listed *object) (resp *http.Response, err error) {
	t := target{id: c.id(name), current: listed, known: true}
	defer c.lock(t.id)()
	if listed == nil {
		if t, err = c.target(name, nil); err != nil {
			return nil, err
		}
	}
	if _, overlaid := c.lookup(t.id); !t.known && !overlaid {
		t.current = &object{Object: map[string]any{"metadata": map[string]any{"name": name, "namespace": t.id.Namespace}}}
	}
	switch {
	case t.current == nil:
		return request.NotFound(c.info.GroupResource(), name), nil
	case c.info.DryRun:
	default:
		if left := c.remove(t.id, t.current, c.info.Orphans()); left != nil && !c.info.IsEviction() {
			return c.respond(http.StatusOK, left), nil
		}
	}
	return request.Success(), nil
}
