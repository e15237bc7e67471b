package egress

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

func TestLeaks(t *testing.T) {
	const deployments, proxy = "/apis/apps/v1/namespaces/a/deployments", `"http://127.0.0.1:14721"`
	for _, test := range []struct{ path, body, want string }{
		{deployments, proxy, `deployments.apps in namespace "a"`},
		{deployments, `"/var/run/ctrlmesh/trust/public/egress-ca.crt"`, `deployments.apps in namespace "a"`},
		{deployments, `"http://127.0.0.1:8080"`, ""},
		{deployments + "?dryRun=All", proxy, ""},
		{"/api/v1/namespaces/a/events", proxy, ""},
		{"/api/v1/namespaces/a/pods", proxy + `"CTRLMESH_BASE_PORT"`, ""},
	} {
		r := httptest.NewRequest(http.MethodPost, test.path, strings.NewReader(test.body))
		info, err := request.Parse(r)
		require.NoError(t, err)
		r = r.WithContext(request.With(r.Context(), info))
		require.Nil(t, request.Receive(r))
		var got string
		Leaks{"127.0.0.1:14721", func(object string) { got = object }}.Finished(&observe.Request{Info: info, Code: http.StatusCreated})
		assert.Equal(t, test.want, got, test)
	}
}
