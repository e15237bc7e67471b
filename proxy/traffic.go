package proxy

import (
	"context"
	"net/http"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// traffic is the place of the fault, limit and egress stages in the chain.
type traffic struct{}

func newTraffic(trafficEnv) (*traffic, error) { return &traffic{}, nil }

// Run does the stages' background work until ctx ends.
func (t *traffic) Run(context.Context) error { return nil }

// Wrap puts the stages before next.
func (t *traffic) Wrap(next http.Handler) http.Handler { return next }

// Apply takes a new document.
func (t *traffic) Apply(*rules.Rules) error { return nil }

// Report adds to an acknowledgement.
func (t *traffic) Report(*rules.Ack) {}
