package v1alpha1

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PromotionAnnotation holds a Promotion, as JSON, on a ShardingConfig. `ctrlmesh rollout promote` writes it.
const PromotionAnnotation = "ctrlmesh.dev/promotion"

// AllShards stands, in a list of shards, for all that are not named before it.
const AllShards = "*"

// Promotion is a person's leave for one rollout of one revision to go further than the spec says.
//
// +kubebuilder:object:generate=false
type Promotion struct {
	// Revision and StartedAt are those of status.rollout. The promotion means nothing to any other rollout.
	Revision  string      `json:"revision"`
	StartedAt metav1.Time `json:"startedAt,omitzero"`
	// Shards come after those of spec.rollout.shards.
	Shards []string `json:"shards,omitempty"`
	// WithoutSamples are the shards that the revision may go past although a check has had no sample.
	WithoutSamples []string `json:"withoutSamples,omitempty"`
}

// PromotionOf returns the promotion of a rollout, which is empty unless the config has one for exactly that.
func (c *ShardingConfig) PromotionOf(revision string, startedAt time.Time) Promotion {
	var p Promotion
	if json.Unmarshal([]byte(c.Annotations[PromotionAnnotation]), &p) != nil || p.Revision != revision || !p.StartedAt.Time.Equal(startedAt) {
		return Promotion{Revision: revision, StartedAt: metav1.NewTime(startedAt)}
	}
	return p
}
