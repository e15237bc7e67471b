package check

import (
	"context"
	"fmt"
	"slices"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// leastWork is the load below which an uneven one is not worth a remark.
const leastWork = 100

// load finds a root shard with most of the root shards' work. The others are meant to differ.
func (c *checker) load(context.Context) error {
	config := c.config
	loads := slices.DeleteFunc(session.LoadsOf(session.Identify(config), config.Status.Shards), func(l session.ShardLoad) bool { return !ownership.IsRoot(l.Shard) })
	var total int64
	for _, l := range loads {
		total += l.Work()
	}
	if len(loads) < 2 || total < leastWork {
		return nil
	}
	busiest := slices.MaxFunc(loads, func(a, b session.ShardLoad) int { return int(a.Work() - b.Work()) })
	percent := 100 * busiest.Work() / total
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
	c.warn(message, fix)
	return nil
}
