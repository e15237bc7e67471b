package writes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/cli/internal/tunnel"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

const askTimeout = 15 * time.Second

type whyReport struct {
	Object  string  `json:"object"`
	Entries []entry `json:"entries"`
	// Journals says, by pod, how far back each reaches. Unread says why others could not be asked.
	Journals map[string]time.Time `json:"journals"`
	Unread   map[string]string    `json:"unread,omitempty"`
	// Stored is what the apiserver says of the object now.
	Stored   string    `json:"stored"`
	Managers []manager `json:"fieldManagers,omitempty"`
}

type manager struct {
	Name        string       `json:"name"`
	Subresource string       `json:"subresource,omitempty"`
	Time        *metav1.Time `json:"time,omitempty"`
}

func (r whyReport) Text(p *session.Page) {
	for _, e := range r.Entries {
		e.Text(p)
	}
	if len(r.Entries) == 0 {
		p.Line("No journal has a write to %s.", r.Object)
	}
	ago := func(t time.Time) string { return duration.HumanDuration(time.Since(t)) }
	if reach := slices.SortedFunc(maps.Values(r.Journals), time.Time.Compare); len(reach) > 0 {
		p.Line("The journals of %d pods reach back between %s and %s.", len(reach), ago(reach[len(reach)-1]), ago(reach[0]))
	}
	for _, pod := range slices.Sorted(maps.Keys(r.Unread)) {
		p.Line("The journal of %s was not read: %s", pod, r.Unread[pod])
	}
	p.Line("The object %s.", r.Stored)
	if len(r.Managers) > 0 {
		p.Row("FIELD MANAGER", "SUBRESOURCE", "LAST CHANGE")
	}
	for _, m := range r.Managers {
		if m.Time == nil {
			p.Row(m.Name, m.Subresource, "")
		} else {
			p.Row(m.Name, m.Subresource, ago(m.Time.Time)+" ago")
		}
	}
}

func whyCommand(s *session.Session) *cobra.Command {
	var operators string
	cmd := &cobra.Command{
		Use: "why KIND/NAME", Short: "List the recent writes of any meshed operator to one object",
		Long:    "List the recent writes of any meshed operator to one object, which need not exist any more. -n is the object's namespace.",
		Example: "  ctrlmesh why statefulset/orders -n shop", Args: cobra.ExactArgs(1),
		RunE: s.Connected(func(ctx context.Context, args []string) error {
			object, err := s.FindObject(args[0], "")
			if err != nil {
				return err
			}
			pods, err := s.MeshedPods(ctx, operators)
			if err != nil {
				return fmt.Errorf("%w; --operator-namespace looks in one namespace only", err)
			}
			report := askAll(ctx, s, pods, journal.Filter{Resource: object.Resource(), Namespace: object.Namespace, Name: object.ObjectKey.Name})
			report.addStored(ctx, s, object)
			if err := s.Print(report); err != nil || len(report.Journals) > 0 {
				return err
			}
			return errors.New("no journal was read, so the operators' writes are not known")
		}),
	}
	cmd.Flags().StringVar(&operators, "operator-namespace", "", "Ask only the operators in this namespace")
	return cmd
}

func askAll(ctx context.Context, s *session.Session, pods []corev1.Pod, filter journal.Filter) *whyReport {
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !meshpod.SidecarRuns(&pod) })
	answers := session.AskEach(ctx, pods, askTimeout, func(ctx context.Context, pod *corev1.Pod) (journal.Recent, error) {
		return tunnel.Ask[journal.Recent](ctx, s.Config, s.Clientset, pod, journal.RecentPath+filter.Query())
	})
	report := &whyReport{
		Object: filter.Resource + " " + path.Join(filter.Namespace, filter.Name), Entries: []entry{}, Journals: map[string]time.Time{}, Unread: map[string]string{},
	}
	for _, answer := range answers {
		name := session.Identify(answer.Pod).String()
		if answer.Err != nil {
			report.Unread[name] = answer.Err.Error()
			continue
		}
		report.Journals[name] = answer.Value.Since
		for _, e := range answer.Value.Entries {
			report.Entries = append(report.Entries, entryOf(answer.Pod, e))
		}
	}
	slices.SortStableFunc(report.Entries, func(a, b entry) int { return a.Time.Compare(b.Time) })
	return report
}

func (r *whyReport) addStored(ctx context.Context, s *session.Session, object session.Object) {
	var stored metav1.PartialObjectMetadata
	stored.SetGroupVersionKind(apiresources.KindOf(object.APIResource))
	switch err := s.Get(ctx, object.ObjectKey, &stored); {
	case apierrors.IsNotFound(err):
		r.Stored = "does not exist"
	case err != nil:
		r.Stored = "cannot be read: " + err.Error()
	default:
		r.Stored = "exists"
	}
	for _, m := range stored.ManagedFields {
		r.Managers = append(r.Managers, manager{m.Manager, m.Subresource, m.Time})
	}
}
