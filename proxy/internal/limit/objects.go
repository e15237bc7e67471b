package limit

import (
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	// maxObjects is how many objects may have a partly spent budget under one rule. Any more are not limited.
	maxObjects = 10_000
	// sweepEvery is how often the budgets that have filled up again are forgotten.
	sweepEvery = 10 * time.Second
)

// objectBudgets are those of a rule with scope Object. The rule's lock guards them.
type objectBudgets struct {
	objectmap.Map[*rules.Budget]
	swept time.Time
}

// of returns an object's budget, which for a request that names no object is a new one.
func (o *objectBudgets) of(rule *rules.BreakerRule, about rules.Spend) *rules.Budget {
	if now := time.Now(); now.Sub(o.swept) > sweepEvery {
		o.swept = now
		for id, budget := range o.All() {
			if budget.Full(rule, now) {
				o.Delete(id)
			}
		}
	}
	id := objectmap.IDOf(about.Resource+"/"+about.Namespace, about.Name)
	budget, known := o.Get(id)
	if !known {
		if budget = new(rules.Budget); about.Name != "" && o.Len() < maxObjects {
			o.Set(id, budget)
		}
	}
	return budget
}

// budgetFor returns the budget of the pod's own that a request spends. The caller holds the rule's lock.
func (a *admission) budgetFor(r *rule) *rules.Budget {
	if !r.PerObject {
		return &r.budget
	}
	about := a.describe()
	if info := request.From(a.ctx); info.Verb == request.Create && info.Name == "" {
		meta, _ := wire.ObjectMeta(info.ContentType, info.Body) // The apiserver refuses a body that has no readable name.
		about.Name = meta.Name                                  // Each use of a generateName is another object.
	}
	return r.objects.of(r.BreakerRule, about)
}

// throttleObject never makes a request wait, nor has the client retry it: either would keep one of the operator's workers from all
// other objects. The operator's own queue tries again later.
func (a *admission) throttleObject(r *rule) *http.Response {
	if v := a.charge(r, 0); v.ok || a.watch {
		return nil
	}
	return request.Refuse(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests,
		a.message(r, fmt.Sprintf("throttles this object (%s). Try again later", describe(r.Rate))))
}
