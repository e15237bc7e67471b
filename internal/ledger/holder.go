package ledger

import (
	"fmt"
	"strconv"
	"strings"
)

const holderDomain = "ctrlmesh.dev"

// Holder is the name under which the manager holds an operator's original lock.
type Holder struct {
	// Namespace and Config name the ShardingConfig.
	Namespace, Config string
	// Term is that of the Hold.
	Term int64
}

func (h Holder) String() string {
	return fmt.Sprintf("%s/%s/%s/%d", holderDomain, h.Namespace, h.Config, h.Term)
}

// ParseHolder reads a lock's holderIdentity. It reports whether that is one of the manager's.
func ParseHolder(identity string) (Holder, bool) {
	parts := strings.Split(identity, "/")
	if len(parts) != 4 || parts[0] != holderDomain {
		return Holder{}, false
	}
	term, err := strconv.ParseInt(parts[3], 10, 64)
	return Holder{Namespace: parts[1], Config: parts[2], Term: term}, err == nil
}
