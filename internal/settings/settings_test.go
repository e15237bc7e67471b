package settings_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/settings"
)

func TestRead(t *testing.T) {
	for _, tt := range []struct{ key, value, want, wantErr, wantWarning string }{
		{key: "ctrlmesh.dev/inject", value: "True", want: "true"},
		{key: "ctrlmesh.dev/inject", value: " enabled", want: "true"},
		{key: "ctrlmesh.dev/inject", value: "Disabled", want: "false"},
		{key: "ctrlmesh.dev/inject", value: "ture", wantErr: `is "ture": write "true" or "false"`},
		{key: "ctrlmesh.dev/inject", value: "", wantErr: `write "true" or "false"`},
		{key: "ctrlmesh.dev/egress", value: "YES", want: "true"},
		{key: "ctrlmesh.dev/redirect", value: "IPTables", want: "iptables"},
		{key: "ctrlmesh.dev/redirect", value: "nft", wantErr: "write auto, iptables or env"},
		{key: "ctrlmesh.dev/sharding-config", value: "widget", want: "widget"},
		{key: "ctrlmesh.dev/sharding-config", value: "ns/widget", wantErr: "name of a ShardingConfig"},
		{key: "ctrlmesh.dev/proxy-cpu", value: "0.25", want: "250m"},
		{key: "ctrlmesh.dev/proxy-cpu", value: "100", wantErr: "such as 50m"},
		{key: "ctrlmesh.dev/proxy-cpu", value: "1e999999999", wantErr: "such as 50m"},
		{key: "ctrlmesh.dev/proxy-memory", value: "64m", wantErr: "such as 64Mi"},
		{key: "ctrlmesh.dev/proxy-memory", value: "64MB", wantErr: "such as 64Mi"},
		{key: "ctrlmesh.dev/injct", wantErr: "did you mean ctrlmesh.dev/inject?"},
		{key: "ctrlmesh.dev/injection", wantErr: "did you mean ctrlmesh.dev/inject?"},
		{key: "ctrlmesh.io/inject", wantErr: "did you mean ctrlmesh.dev/inject?"},
		{key: "ctrlmesh.dev/shardingConfig", wantErr: "did you mean ctrlmesh.dev/sharding-config?"},
		{key: "ctrlmesh.dev/memory", wantErr: "did you mean ctrlmesh.dev/proxy-memory?"},
		{key: "ctrlmesh.dev/colour-scheme", wantWarning: "has no effect"},
		{key: "ctrlmesh.dev/name-slot", value: "7"},
		{key: "example.com/inject", value: "what"},
	} {
		t.Run(tt.key+"="+tt.value, func(t *testing.T) {
			keys := map[string]string{tt.key: tt.value}
			for _, meta := range []*metav1.ObjectMeta{{Labels: keys}, {Annotations: keys}, {Labels: keys, Annotations: keys}} {
				got, warnings, err := settings.Read(meta)
				if tt.wantErr != "" {
					require.ErrorContains(t, err, tt.wantErr)
					continue
				}
				require.NoError(t, err)
				require.Equal(t, tt.want, got[tt.key])
				if tt.wantWarning == "" {
					require.Empty(t, warnings)
				} else {
					require.Len(t, warnings, 1)
					require.Contains(t, warnings[0], tt.wantWarning)
				}
			}
		})
	}
}

func TestLabelAndAnnotationMustAgree(t *testing.T) {
	_, _, err := settings.Read(&metav1.ObjectMeta{
		Labels:      map[string]string{"ctrlmesh.dev/inject": "enabled"},
		Annotations: map[string]string{"ctrlmesh.dev/inject": "false"},
	})
	require.ErrorContains(t, err, "remove one")
}

// The webhook writes canonical values back, and may then be asked about the same pod again.
func FuzzCanonicalValuesAreStable(f *testing.F) {
	for i, value := range []string{"On", "ENV", "widget", "0", "0.0015", "1.5Gi"} {
		f.Add(uint8(i), value)
	}
	f.Fuzz(func(t *testing.T, index uint8, value string) {
		key := settings.Keys[int(index)%len(settings.Keys)]
		first, _, err := settings.Read(&metav1.ObjectMeta{Annotations: map[string]string{key: value}})
		if err != nil {
			require.ErrorContains(t, err, key)
			return
		}
		second, _, err := settings.Read(&metav1.ObjectMeta{Annotations: first})
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
