package top

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

func TestRates(t *testing.T) {
	at := func(seconds int64, lines ...string) sample {
		text := fmt.Sprintf("# TYPE %[1]s histogram\n%[1]s_sum%[2]s %[3]d\n%[1]s_count%[2]s %[4]d\n", lagMetric, `{shard="0",group="",resource="pods"}`, seconds, 4*seconds)
		text += "# TYPE " + requestsMetric + " counter\n"
		for _, line := range lines {
			text += requestsMetric + line + "\n"
		}
		counts, err := parseCounts([]byte(text))
		require.NoError(t, err)
		return sample{"op", time.Unix(seconds, 0), counts}
	}
	const (
		get     = `{shard="0",group="",resource="pods",verb="get",code="200"} `
		limited = `{shard="0",group="",resource="pods",verb="delete",code="429"} `
		lost    = `{shard="1",group="apps",resource="deployments/scale",verb="update",code="0"} `
		idle    = `{shard="1",group="",resource="",verb="get",code="200"} `
	)
	before := map[types.UID]sample{"a": at(0, get+"10"), "restarted": at(0, get+"500"), "b": at(0, lost+"1", idle+"3"), "gone": at(0, get+"9")}
	after := map[types.UID]sample{"a": at(2, get+"30", limited+"4"), "restarted": at(4, get+"4"), "b": at(2, lost+"2", idle+"3"), "new": at(2, get+"99")}
	require.Equal(t, []rate{
		{rateKey: rateKey{"op", "0", "pods"}, Requests: 13, Writes: 2, Refused: 2, Lag: 0.25},
		{rateKey: rateKey{"op", "1", "deployments.apps/scale"}, Requests: 0.5, Writes: 0.5, Failed: 0.5},
	}, rates(before, after))
}
