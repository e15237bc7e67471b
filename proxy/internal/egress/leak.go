package egress

import (
	"bytes"
	"fmt"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
)

// Leaks is the observer that notices when the operator hands the variables that egress gave it on to an object, typically a
// pod template. They name a port and a file that exist only in the operator's own pod.
type Leaks struct {
	// Address is that port's, or "" in a pod without egress.
	Address string
	Found   func(object string)
}

// Finished implements observe.Observer.
func (l Leaks) Finished(r *observe.Request) {
	if l.Address == "" || !r.Stored() || r.IsEvent() || r.Subresource == "status" {
		return
	}
	has := func(text string) bool { return bytes.Contains(r.Body, []byte(text)) }
	// A whole meshed pod, as in an update of the operator's own, has them rightly.
	if (has("http://"+l.Address) || has(podspec.PublicDir+"/"+podspec.EgressBundleFile)) && !has(podspec.EnvBasePort) {
		l.Found(fmt.Sprintf("%s in namespace %q", r.GroupResource(), r.Namespace))
	}
}
