package validate

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

func TestAStoredKeyNeedNotSayWhatIsMissing(t *testing.T) {
	keyed := func(key v1alpha1.ShardKey) *v1alpha1.ShardingConfigSpec {
		return &v1alpha1.ShardingConfigSpec{Resources: []v1alpha1.ShardedResources{
			{APIGroups: []string{""}, Resources: []string{"pods"}, ShardBy: v1alpha1.ShardByKey, Key: &key},
		}}
	}
	for stored, problems := range map[v1alpha1.ShardKey]int{
		{Owner: "Job", Missing: v1alpha1.MissingByName}: 0,
		{Owner: "Job", Missing: v1alpha1.MissingShared}: 1,
		{Label: "job", Missing: v1alpha1.MissingByName}: 1,
	} {
		var found verdict
		found.checkMissing(keyed(v1alpha1.ShardKey{Owner: "Job"}), keyed(stored))
		require.Len(t, found.problems, problems, "%+v", stored)
	}
}
