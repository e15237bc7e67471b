package overlay

import (
	"net/http"
	"sync"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// trustAfter is how many status writes of a resource the apiserver must have accepted, with none refused.
const trustAfter = 200

// trust is for a copy with Spec.TrustStatus. Many operators write every object's status when they start.
type trust struct {
	mu       sync.Mutex
	accepted map[string]int
	refused  map[string]bool
}

// changeStatus is changeStored, without the dry run once the operator's statuses are trusted.
func (c *call) changeStatus(t target) (answer, error) {
	c.trust.mu.Lock()
	trusted := c.trust.accepted[c.resource()] >= trustAfter && !c.trust.refused[c.resource()]
	c.trust.mu.Unlock()
	if contentType, body, err := wire.Normalize(c.info.ContentType, c.info.Body); trusted && err == nil && !c.info.IsApply() {
		changed := decode(body)
		if c.info.Verb == request.Patch {
			changed, _ = patch(t.current, contentType, body) // The apiserver will say what is wrong with it.
		}
		if changed != nil {
			asStored(changed, t.stored)
			return answer{Response: request.Success(), object: changed}, nil
		}
	}
	result, err := c.changeStored(t)
	c.trust.mu.Lock()
	defer c.trust.mu.Unlock()
	if result.object != nil {
		c.trust.accepted[c.resource()]++
	} else if result.status.Code != http.StatusConflict && result.status.Code != http.StatusNotFound {
		c.trust.refused[c.resource()] = true
	}
	return result, err
}
