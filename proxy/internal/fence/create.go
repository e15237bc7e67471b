package fence

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// The apiserver's recipe for generateName.
const (
	suffixLength    = 5
	maxPrefixLength = 63 - suffixLength
)

// nameAttempts finds a name for a shard with a single slot, but for once in 10^14 times.
const nameAttempts = 32 * rules.SlotCount

// nameCreate fills in the name of the object that a create makes, where ownership depends on it. With generateName
// it draws a name that the shard owns, since the apiserver's could fall to any shard. If the body cannot be read
// it answers the request and returns false.
func nameCreate(w http.ResponseWriter, r *http.Request, body []byte, access *rules.Access, target *state.Target) bool {
	if access.MayWrite(target.Group, target.Resource, target.Namespace, "") {
		return true
	}
	contentType, body, err := wire.Normalize(r.Header.Get("Content-Type"), body)
	var meta wire.Meta
	if err == nil {
		meta, err = wire.ObjectMeta(contentType, body)
	}
	if target.Name = meta.Name; err == nil && meta.Name == "" && meta.GenerateName != "" {
		if target.Name = drawName(meta.GenerateName, access, *target); target.Name != "" {
			body, err = wire.EditMeta(contentType, body, func(m *metav1.ObjectMeta) { m.Name = target.Name })
			r.Header.Set("Content-Type", contentType)
			request.SetBody(r, body)
		}
	}
	if err != nil {
		request.Fail(w, http.StatusBadRequest, metav1.StatusReasonBadRequest, "ctrlmesh: cannot find the object's name in the request's body: "+err.Error())
	}
	return err == nil
}

func drawName(prefix string, access *rules.Access, t state.Target) string {
	if !access.Granted() {
		return ""
	}
	prefix = prefix[:min(len(prefix), maxPrefixLength)]
	for range nameAttempts {
		if name := prefix + rand.String(suffixLength); access.MayWrite(t.Group, t.Resource, t.Namespace, name) {
			return name
		}
	}
	return ""
}
