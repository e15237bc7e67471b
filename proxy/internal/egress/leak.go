package egress

import (
	"bytes"
	"fmt"
	"net/http"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// WatchForLeaks returns the stage that notices when the operator hands the variables that egress gave it on to an object,
// typically a pod template. They name a port and a file that exist only in the operator's own pod.
// The address is that port's, or "" in a pod without egress.
func WatchForLeaks(address string, report func(object string)) request.Stage {
	proxyURL, bundle := []byte("http://"+address), []byte(podspec.PublicDir+"/"+podspec.EgressBundleFile)
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(r)
		info := request.From(r.Context())
		if address == "" || err != nil || resp.StatusCode >= http.StatusBadRequest || info.DryRun || info.Resource == "events" || info.Subresource == "status" {
			return resp, err
		}
		// A whole meshed pod, as in an update of the operator's own, has them rightly.
		if (bytes.Contains(info.Body, proxyURL) || bytes.Contains(info.Body, bundle)) && !bytes.Contains(info.Body, []byte(podspec.EnvBasePort)) {
			report(fmt.Sprintf("%s in namespace %q", info.GroupResource(), info.Namespace))
		}
		return resp, nil
	}
}
