package podspec_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func TestLoadRuntime(t *testing.T) {
	host := func(n int) string { return podspec.InheritedEnv(n, "KUBERNETES_SERVICE_HOST") }
	for _, tt := range []struct {
		name                               string
		env                                map[string]string
		wantServer, wantRedirects, wantErr string
	}{
		{name: "plain", wantServer: "10.0.0.1:443", wantRedirects: "[{10.0.0.1:443 14723}]"},
		{name: "IPv6", env: map[string]string{"KUBERNETES_SERVICE_HOST": "fd00::1"}, wantServer: "[fd00::1]:443", wantRedirects: "[{[fd00::1]:443 14723}]"},
		{name: "env redirect", env: map[string]string{podspec.EnvIPTables: "false", host(0): "api.example"}, wantServer: "api.example:443", wantRedirects: "[]"},
		{name: "an aliased name", env: map[string]string{podspec.EnvIPTables: "false", host(0): "kubernetes.default.svc"}, wantServer: "10.0.0.1:443", wantRedirects: "[]"},
		{name: "a name that the webhook saw", env: map[string]string{podspec.EnvRepointed: "true", host(0): "api.example"}, wantServer: "api.example:443", wantRedirects: "[{10.0.0.1:443 14723}]"},
		{name: "an address from envFrom", env: map[string]string{host(3): "10.1.1.1"}, wantServer: "10.1.1.1:443", wantRedirects: "[{10.0.0.1:443 14723} {10.1.1.1:443 14724}]"},
		{name: "a name from envFrom", env: map[string]string{host(0): "api.example"}, wantErr: "ctrlmesh.dev/redirect: env"},
		{name: "too many addresses", env: map[string]string{host(0): "10.1.1.1", host(1): "10.1.1.2", host(2): "10.1.1.3", host(3): "10.1.1.4", host(4): "10.1.1.5"}, wantErr: "more than 5 addresses"},
		{name: "not injected", env: map[string]string{podspec.EnvBasePort: ""}, wantErr: "webhook has injected"},
		{name: "no apiserver", env: map[string]string{"KUBERNETES_SERVICE_HOST": ""}, wantErr: "is not set"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			env := map[string]string{podspec.EnvBasePort: "14720", podspec.EnvIPTables: "true", "KUBERNETES_SERVICE_HOST": "10.0.0.1", "KUBERNETES_SERVICE_PORT": "443"}
			maps.Copy(env, tt.env)
			got, err := podspec.LoadRuntime(func(name string) string { return env[name] })
			if tt.wantErr != "" {
				require.ErrorContains(t, err, tt.wantErr)
				return
			}
			require.NoError(t, err)
			require.Equal(t, tt.wantServer, got.APIServer)
			require.Equal(t, tt.wantRedirects, fmt.Sprint(got.Redirects))
			require.Subset(t, got.ServerNames, []string{env["KUBERNETES_SERVICE_HOST"], "127.0.0.1", "kubernetes.default.svc"})
		})
	}
}
