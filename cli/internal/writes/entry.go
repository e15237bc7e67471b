// Package writes is `ctrlmesh tap` and `ctrlmesh why`, which read the sidecars' journals.
package writes

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Commands returns both.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{tapCommand(s), whyCommand(s)}
}

// entry is a write and the pod that made it.
type entry struct {
	Pod   string `json:"pod"`
	Shard string `json:"shard,omitempty"`
	journal.Entry
}

func entryOf(pod *corev1.Pod, e journal.Entry) entry {
	return entry{session.Identify(pod).String(), pod.Labels[podspec.ShardLabel], e}
}

func (e entry) Text(p *session.Page) {
	if e.Dropped > 0 {
		p.Line("%s  %s  %d entries were dropped, because they came faster than they were read", e.Time.Local().Format(timeFormat), e.Pod, e.Dropped)
		return
	}
	what := fmt.Sprintf("%s %s %s", e.Verb, path.Join(e.Resource, e.Subresource), path.Join(e.Namespace, e.Name))
	p.Line("%s  %s  %s  %s", e.Time.Local().Format(timeFormat), e.Pod, what, e.outcome())
	for _, field := range e.Fields {
		if field.Old+field.New == "" {
			p.Line("    %s", field.Path)
		} else {
			p.Line("    %s: %s -> %s", field.Path, cmp.Or(field.Old, "(none)"), cmp.Or(field.New, "(none)"))
		}
	}
}

const timeFormat = "15:04:05.000"

func (e entry) outcome() string {
	text := fmt.Sprint(e.Code, " ", http.StatusText(e.Code))
	switch {
	case e.Code == 0:
		text = "no answer"
	case e.RefusedBy != "":
		text = "refused by " + e.RefusedBy
	case e.Unchanged:
		text = "changed nothing"
	}
	if after := e.After; after.Type != "" {
		text += fmt.Sprintf(", %s after %s/%s was %s", after.Earlier.Round(time.Millisecond), after.Resource, after.Name, strings.ToLower(after.Type))
	}
	if e.After.Own {
		text += " by this pod"
	}
	if e.Repeats > 0 {
		text += fmt.Sprintf(", and %d more like it", e.Repeats)
	}
	return text
}
