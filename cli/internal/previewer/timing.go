package previewer

import (
	"cmp"
	"fmt"
	"time"
)

// These apply without --for. A copy that is still at work gets the longer one, since a large cluster takes minutes.
const usualRun, longestRun = time.Minute, 5 * time.Minute

// timing says when a round ends.
type timing struct {
	// duration is --for, or 0 without it. quiet is --quiet-after.
	duration, quiet time.Duration
}

func (t timing) usual() time.Duration { return cmp.Or(t.duration, usualRun) }

// longest is how long any copy may run. With --quiet-after 0, none counts as still at work.
func (t timing) longest() time.Duration {
	if t.quiet == 0 {
		return t.usual()
	}
	return cmp.Or(t.duration, longestRun)
}

func (t timing) validate() error {
	if t.quiet < 0 || t.usual() <= t.quiet {
		return fmt.Errorf("--for (%s) must be longer than --quiet-after (%s), and that must not be negative", t.usual(), t.quiet)
	}
	return nil
}

// isDone reports whether a round need not wait for a copy that has run for so long.
func (t timing) isDone(c *Copy, ran time.Duration) bool {
	switch {
	case c.idleReason() != "":
		return ran >= t.usual()
	case c.Busy || t.quiet == 0:
		return ran >= t.longest()
	}
	return true
}
