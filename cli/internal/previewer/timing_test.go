package previewer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

func TestHowLongARoundWaitsForACopy(t *testing.T) {
	const second, minute = time.Second, time.Minute
	working := preview.Report{Reads: []preview.Read{{Resource: "pods"}}}
	quiet, busy, idle := &Copy{Report: working}, &Copy{Report: working, Busy: true}, &Copy{Busy: true}
	for name, tt := range map[string]struct {
		timing timing
		copy   *Copy
		wait   time.Duration
	}{
		"quiet":                        {timing{0, 10 * second}, quiet, 0},
		"still at work":                {timing{0, 10 * second}, busy, 5 * minute},
		"never at work":                {timing{0, 10 * second}, idle, minute},
		"with --quiet-after 0":         {timing{0, 0}, quiet, minute},
		"still at work, a short --for": {timing{20 * second, 10 * second}, busy, 20 * second},
		"never at work, a long --for":  {timing{10 * minute, 10 * second}, idle, 10 * minute},
		"waiting for a timer":          {timing{10 * minute, 0}, quiet, 10 * minute},
	} {
		assert.True(t, tt.timing.isDone(tt.copy, tt.wait), name)
		assert.False(t, tt.wait > 0 && tt.timing.isDone(tt.copy, tt.wait-second), name)
		assert.GreaterOrEqual(t, tt.timing.longest(), tt.wait, "%s: the pod would end first", name)
	}
}
