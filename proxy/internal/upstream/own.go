package upstream

import (
	"fmt"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// OwnClient returns a client for the proxy's own calls, as the pod's service account. No forwarded request uses it.
func (t *Transport) OwnClient(tokenFile, userAgent string) (dynamic.Interface, error) {
	return dynamic.NewForConfig(&rest.Config{
		Host:      "https://" + t.address,
		Transport: withToken{tokenFile, t.http},
		UserAgent: userAgent,
		QPS:       -1,
	})
}

// withToken reads the file for each request. They are few, and the token is then never stale.
type withToken struct {
	file string
	next http.RoundTripper
}

func (t withToken) RoundTrip(r *http.Request) (*http.Response, error) {
	token, err := os.ReadFile(t.file)
	if err != nil {
		return nil, fmt.Errorf("read the pod's token: %w", err)
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	return t.next.RoundTrip(r)
}
