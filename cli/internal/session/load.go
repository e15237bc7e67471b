package session

import (
	"fmt"
	"strconv"
	"strings"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

// ShardLoad is one shard's load, as its ShardingConfig's status has it.
type ShardLoad struct {
	Operator string `json:"operator"`
	Shard    string `json:"shard"`
	v1alpha1.ShardLoad
}

func LoadsOf(operator Identity, shards []v1alpha1.ShardStatus) (loads []ShardLoad) {
	for _, shard := range shards {
		if shard.Load != nil {
			loads = append(loads, ShardLoad{operator.String(), shard.Name, *shard.Load})
		}
	}
	return loads
}

func PrintLoads(p *Page, loads []ShardLoad) {
	if len(loads) == 0 {
		return
	}
	p.Line("")
	p.Row("OPERATOR", "SHARD", "OBJECTS", "EVENTS/MIN", "WRITES/MIN", "HEAVIEST")
	for _, l := range loads {
		var heaviest []string
		for _, share := range l.Heaviest {
			heaviest = append(heaviest, fmt.Sprintf("%s%s %d%%", share.Namespace, share.Key, share.Percent))
		}
		p.Row(l.Operator, l.Shard, strconv.FormatInt(l.Objects, 10), strconv.FormatInt(l.EventsPerMinute, 10), strconv.FormatInt(l.WritesPerMinute, 10), strings.Join(heaviest, ", "))
	}
}

func (l ShardLoad) Work() int64 { return l.Objects + l.EventsPerMinute + l.WritesPerMinute }
