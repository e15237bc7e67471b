package fence

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// The apiserver's recipe for generateName.
const (
	suffixLength    = 5
	maxPrefixLength = 63 - suffixLength
)

// nameAttempts finds a name for a shard with a single slot, but for once in 10^14 times.
const nameAttempts = 32 * ownership.SlotCount

// nameCreate fills in the name of the object that a create makes, where ownership depends on it, and returns the request
// to send. With generateName it draws a name that the shard owns, since the apiserver's could fall to any shard.
func nameCreate(r *http.Request, access *ledger.Access, target *state.Target) (*http.Request, error) {
	if access.MayWrite(target.Resource, target.Object) {
		return r, nil
	}
	info := request.From(r.Context())
	contentType, body, err := wire.Normalize(info.ContentType, info.Body)
	if err != nil {
		return nil, err
	}
	meta, err := wire.ObjectMeta(contentType, body)
	if target.Name = meta.Name; err != nil || meta.Name != "" || meta.GenerateName == "" {
		return r, err
	}
	if target.Name = drawName(meta.GenerateName, access, *target); target.Name == "" {
		return r, nil
	}
	body, err = wire.EditMeta(contentType, body, func(m *metav1.ObjectMeta) { m.Name = target.Name })
	return request.WithBody(r, contentType, body), err
}

// drawName returns "" if the pod may write no object of any name there.
func drawName(prefix string, access *ledger.Access, t state.Target) string {
	if !access.Granted() || t.Key.Value != "" {
		return ""
	}
	prefix = prefix[:min(len(prefix), maxPrefixLength)]
	for range nameAttempts {
		if t.Name = prefix + rand.String(suffixLength); access.MayWrite(t.Resource, t.Object) {
			return t.Name
		}
	}
	return ""
}
