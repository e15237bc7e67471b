package writes

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/cli/internal/tunnel"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// lookEvery is how soon a tap finds a new pod, or tries again.
const lookEvery = time.Second

type tap struct {
	*session.Session
	filter   journal.Filter
	workload session.Workload
	entries  chan entry
	ends     chan end
	// open has the pods that are being read, and tried those that have been, with what was last said of them.
	open  map[types.UID]bool
	tried map[types.UID]string
}

// end is that of one pod's stream.
type end struct {
	pod *corev1.Pod
	err error
}

func tapCommand(s *session.Session) *cobra.Command {
	t := &tap{Session: s, entries: make(chan entry), ends: make(chan end), open: map[types.UID]bool{}, tried: map[types.UID]string{}}
	var resource string
	cmd := &cobra.Command{
		Use: "tap KIND/NAME", Short: "Follow an operator's writes, in all of its pods",
		Example: "  ctrlmesh tap -n widget-system deployment/widget-operator --object-namespace shop --resource deployments --diff",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: s.Complete(session.DeploymentKind),
		RunE: s.Connected(func(ctx context.Context, args []string) (err error) {
			if t.workload, err = s.Workload(ctx, args[0]); err != nil {
				return err
			}
			if t.filter.Namespace = strings.TrimSpace(t.filter.Namespace); resource != "" {
				if t.filter.Resource, err = s.FindResource(resource); err != nil {
					return err
				}
			}
			return t.run(ctx)
		}),
	}
	cmd.Flags().StringVar(&t.filter.Namespace, "object-namespace", "", "Only writes in this namespace")
	cmd.Flags().StringVar(&resource, "resource", "", "Only writes to this resource")
	cmd.Flags().BoolVar(&t.filter.Diff, "diff", false, "Show the changed fields. That costs each write two reads")
	return cmd
}

func (t *tap) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := t.look(ctx); err != nil {
		return err
	}
	if len(t.open) == 0 && !t.workload.Marked() {
		return fmt.Errorf("the %s has no meshed pod: annotate its template with %s: \"true\"", t.workload, podspec.Inject)
	}
	t.filter.Backlog = true // What a later pod writes before it is found belongs to the tap too.
	var dropped int64
	for ticks := time.Tick(lookEvery); ; {
		select {
		case e := <-t.entries:
			if dropped += e.Dropped; t.Print(e) != nil {
				return nil // The reader has left, as `head` does.
			}
		case ended := <-t.ends:
			if apierrors.IsForbidden(ended.err) {
				return ended.err
			}
			delete(t.open, ended.pod.UID)
			t.sayOnce(ended.pod, "Lost the pod %s, whose writes are missed until it is back: %v", ended.err)
		case <-ticks:
			if err := t.look(ctx); err != nil && ctx.Err() == nil {
				t.Say("warning: %v", err)
			}
		case <-ctx.Done():
			t.Say("%d entries were dropped.", dropped)
			return nil
		}
	}
}

func (t *tap) sayOnce(pod *corev1.Pod, format string, err error) {
	if text := session.Printable(fmt.Sprintf(format, pod.Name, err)); t.tried[pod.UID] != text {
		t.tried[pod.UID] = text
		t.Say("%s", text)
	}
}

// look begins to read each pod that is not being read.
func (t *tap) look(ctx context.Context) error {
	pods, err := t.MeshedPods(ctx, t.Namespace)
	for i := range pods {
		pod, filter := &pods[i], t.filter
		if t.open[pod.UID] || !t.workload.Owns(pod) || !meshpod.SidecarRuns(pod) {
			continue
		}
		if _, again := t.tried[pod.UID]; again {
			filter.Backlog = false
		} else {
			t.Say("Following the pod %s.", pod.Name)
		}
		t.open[pod.UID] = true
		go func() {
			ended := end{pod, t.follow(ctx, pod, filter)}
			select {
			case t.ends <- ended:
			case <-ctx.Done():
			}
		}()
	}
	return err
}

func (t *tap) follow(ctx context.Context, pod *corev1.Pod, filter journal.Filter) error {
	way, err := tunnel.Open(t.Config, t.Clientset, pod)
	if err != nil {
		return err
	}
	defer way.Close()
	stream, err := way.Do(ctx, http.MethodGet, journal.TapPath+filter.Query(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	for decoder := json.NewDecoder(stream); ; {
		var e journal.Entry
		if err := decoder.Decode(&e); err != nil {
			return err
		}
		select {
		case t.entries <- entryOf(pod, e):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
