package check

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

func TestCheckNamesTheRemedyForUnevenLoad(t *testing.T) {
	for _, c := range []struct {
		objects  []int64
		heaviest v1alpha1.LoadShare
		want     string
	}{
		{[]int64{203, 3, 3}, v1alpha1.LoadShare{Namespace: "prod", Percent: 99}, "suggest --split-namespaces"},
		{[]int64{203, 3, 3}, v1alpha1.LoadShare{Namespace: "prod", Percent: 30}, "namespaces: [prod]"},
		{[]int64{203, 3, 3}, v1alpha1.LoadShare{Key: "orders", Percent: 80}, `keys: ["orders"]`},
		{[]int64{120, 100}, v1alpha1.LoadShare{Namespace: "prod", Percent: 99}, ""},
		{[]int64{20, 1, 1}, v1alpha1.LoadShare{Namespace: "prod", Percent: 99}, ""},
	} {
		var config v1alpha1.ShardingConfig
		for i, objects := range c.objects {
			config.Status.Shards = append(config.Status.Shards, v1alpha1.ShardStatus{
				Name: strconv.Itoa(i), Load: &v1alpha1.ShardLoad{Objects: objects, Heaviest: []v1alpha1.LoadShare{c.heaviest}},
			})
		}
		checked := checker{config: &config}
		require.NoError(t, checked.load(t.Context()))
		if found := checked.findings; c.want == "" {
			require.Empty(t, found, "%+v", c)
		} else {
			require.Len(t, found, 1, "%+v", c)
			require.Contains(t, found[0].Fix, c.want)
		}
	}
}
