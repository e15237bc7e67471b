// Package hold is `ctrlmesh hold`.
package hold

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/cli/internal/tunnel"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	return session.Group("hold", "See and approve the owners that Hold rules keep back", c.listCommand(), c.approveCommand())
}

type listReport struct {
	Holds []row `json:"holds"`
	// rules counts the Hold rules that were looked at.
	rules int
}

type row struct {
	Breaker session.Identity `json:"circuitBreaker"`
	v1alpha1.Hold
	NextWindow time.Time `json:"nextWindow,omitzero"`
	// PlaceFree says that only the operator's own write is missing.
	PlaceFree bool `json:"placeFree,omitempty"`
}

func (r listReport) Text(p *session.Page) {
	if len(r.Holds) == 0 {
		p.Line("Nothing is held or rolling, under %d Hold rules. -n is the operator's namespace.", r.rules)
		return
	}
	p.Row("BREAKER", "RULE", "OWNER", "STATE", "FOR", "NOTE")
	for _, h := range r.Holds {
		notes := []string{h.WaitingFor, strings.TrimSuffix(h.Write+": "+strings.Join(h.Fields, ", "), ": ")}
		if h.PlaceFree {
			notes[0] = "a place is free, so it goes when the operator tries again"
		}
		if h.Edited {
			notes = append(notes, "an edit of the owner waits too")
		}
		if h.State == v1alpha1.HoldForWindow {
			notes = append(notes, "the next window opens at "+h.NextWindow.UTC().Format(time.RFC3339))
		}
		notes = slices.DeleteFunc(notes, func(note string) bool { return note == "" })
		p.Row(h.Breaker.String(), h.Rule, holds.Owner(h.Owner).String(), string(h.State), duration.HumanDuration(time.Since(h.Since.Time)), strings.Join(notes, "; "))
	}
}

func (c *command) listCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "list", Short: "List the owners that are held or rolling", Args: cobra.NoArgs,
		RunE: c.Connected(func(ctx context.Context, _ []string) error {
			var breakers v1alpha1.CircuitBreakerList
			if err := c.List(ctx, &breakers, client.InNamespace(c.Scope(all))); err != nil {
				return err
			}
			report := listReport{Holds: []row{}}
			for i := range breakers.Items {
				breaker := &breakers.Items[i]
				found, err := c.holdsOf(ctx, breaker)
				if err != nil {
					return err
				}
				report.add(breaker, found)
			}
			return c.Print(report)
		}),
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "List those of every operator")
	return cmd
}

func (r *listReport) add(breaker *v1alpha1.CircuitBreaker, found []v1alpha1.Hold) {
	windows, rolling := map[string]time.Time{}, map[string]int32{}
	for _, rule := range breaker.Status.Rules {
		if rule.Release == nil {
			continue
		}
		rolling[rule.Name] = rule.Release.Rolling
		if r.rules++; rule.Release.NextWindow != nil {
			windows[rule.Name] = rule.Release.NextWindow.Time
		}
	}
	for _, hold := range found {
		free := hold.State == v1alpha1.HoldForPlace && slices.ContainsFunc(breaker.Spec.Rules, func(rule v1alpha1.BreakerRule) bool {
			return rule.Name == hold.Rule && rolling[rule.Name] < max(1, cmp.Or(rule.Release, &v1alpha1.Release{}).Concurrent)
		})
		r.Holds = append(r.Holds, row{session.Identify(breaker), hold, windows[hold.Rule], free})
	}
}

// holdsOf asks the sidecars if the status may not have them all.
func (c *command) holdsOf(ctx context.Context, breaker *v1alpha1.CircuitBreaker) ([]v1alpha1.Hold, error) {
	status := breaker.Status
	found := slices.DeleteFunc(slices.Clone(status.Holds), func(h v1alpha1.Hold) bool { return !h.State.Released() })
	listed, held := len(status.Holds)-len(found), 0
	for _, rule := range status.Rules {
		held += int(cmp.Or(rule.Release, &v1alpha1.ReleaseStatus{}).Held)
	}
	if held <= listed && held < holds.MaxReported {
		return status.Holds, nil
	}
	pods, err := c.MeshedPods(ctx, breaker.Namespace)
	for _, pod := range pods {
		if !session.Selects(&breaker.Spec.Selector, pod.Labels) || pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil {
			continue
		}
		entries, err := tunnel.Ask[[]holds.Entry](ctx, c.Config, c.Clientset, &pod, holds.Path)
		if err != nil {
			return nil, fmt.Errorf("the CircuitBreaker %s holds %d owners, and its status lists only the first: %w", session.Identify(breaker), held, err)
		}
		found = append(found, trafficspec.Held(breaker, &status, meshpod.Revision(&pod), entries)...)
	}
	return found, err
}
