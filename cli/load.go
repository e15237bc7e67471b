package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// leastWork is the load below which an uneven one is not worth a remark.
const leastWork = 100

// shardLoad is one shard's load, as its ShardingConfig's status has it.
type shardLoad struct {
	Operator string `json:"operator"`
	Shard    string `json:"shard"`
	v1alpha1.ShardLoad
}

func loadsOf(operator identity, shards []v1alpha1.ShardStatus) (loads []shardLoad) {
	for _, shard := range shards {
		if shard.Load != nil {
			loads = append(loads, shardLoad{operator.String(), shard.Name, *shard.Load})
		}
	}
	return loads
}

func printLoads(p *page, loads []shardLoad) {
	if len(loads) == 0 {
		return
	}
	p.line("")
	p.row("OPERATOR", "SHARD", "OBJECTS", "EVENTS/MIN", "WRITES/MIN", "HEAVIEST")
	for _, l := range loads {
		var heaviest []string
		for _, share := range l.Heaviest {
			heaviest = append(heaviest, fmt.Sprintf("%s%s %d%%", share.Namespace, share.Key, share.Percent))
		}
		p.row(l.Operator, l.Shard, strconv.FormatInt(l.Objects, 10), strconv.FormatInt(l.EventsPerMinute, 10), strconv.FormatInt(l.WritesPerMinute, 10), strings.Join(heaviest, ", "))
	}
}

func (l shardLoad) work() int64 { return l.Objects + l.EventsPerMinute + l.WritesPerMinute }

// checkLoad finds a root shard with most of the root shards' work. The others are meant to differ.
func checkLoad(config *v1alpha1.ShardingConfig) []finding {
	loads := slices.DeleteFunc(loadsOf(identify(config), config.Status.Shards), func(l shardLoad) bool { return !ownership.IsRoot(l.Shard) })
	var total int64
	for _, l := range loads {
		total += l.work()
	}
	if len(loads) < 2 || total < leastWork {
		return nil
	}
	busiest := slices.MaxFunc(loads, func(a, b shardLoad) int { return int(a.work() - b.work()) })
	percent := 100 * busiest.work() / total
	if percent <= max(50, 150/int64(len(loads))) || len(busiest.Heaviest) == 0 {
		return nil
	}
	top := busiest.Heaviest[0]
	message := fmt.Sprintf("shard %q has %d%% of the work, and %s%s has %d%% of that", busiest.Shard, percent, top.Namespace, top.Key, top.Percent)
	var fix string
	switch {
	case top.Key != "":
		fix = fmt.Sprintf("one key cannot be split: keep it from delaying others with limits: [{name: busy, keys: [%q]}]", top.Key)
	case top.Percent > 50:
		fix = "more shards would not help: split that namespace, with the config from `ctrlmesh suggest --split-namespaces`"
	default:
		fix = fmt.Sprintf("several busy namespaces share the shard: move the heaviest with limits: [{name: busy, namespaces: [%s]}]", top.Namespace)
	}
	return []finding{{"load", warned, message, fix}}
}
