// Package uninstall is `ctrlmesh uninstall`.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// uninstaller's steps can each run twice, so an uninstall that was cut short is finished by the next.
type uninstaller struct {
	*session.Session
	timeout time.Duration

	home    string             // the mesh's namespace
	running *appsv1.Deployment // the manager, or nil
	sharded []v1alpha1.ShardingConfig
	report  uninstallReport
}

type uninstallReport struct {
	Done bool `json:"done"`
	// Deleted are the users' own objects of the mesh's kinds.
	Deleted  []string `json:"deleted"`
	Unmeshed []string `json:"unmeshed"`
	// Unlabelled counts the objects that lost a slot label.
	Unlabelled int      `json:"unlabelled"`
	Notes      []string `json:"notes"`
}

func (r *uninstallReport) Text(p *session.Page) {
	deleted, unmeshed := "Would delete", "Would unmesh and restart"
	if r.Done {
		deleted, unmeshed = "Deleted", "Unmeshed"
	}
	for _, name := range r.Deleted {
		p.Line("%s %s", deleted, name)
	}
	for _, name := range r.Unmeshed {
		p.Line("%s %s", unmeshed, name)
	}
	for _, note := range r.Notes {
		p.Line("Note: %s", note)
	}
	if r.Done {
		p.Line("Removed the slot labels of %d objects. The mesh is uninstalled.", r.Unlabelled)
	} else {
		p.Line("Would remove the slot labels that nothing uses, and the mesh itself.")
	}
}

// Command returns the command.
func Command(c *session.Session) *cobra.Command {
	var yes, dryRun bool
	u := &uninstaller{Session: c, report: uninstallReport{Deleted: []string{}, Unmeshed: []string{}, Notes: []string{}}}
	cmd := &cobra.Command{
		Use: "uninstall", Short: "Remove the mesh, leaving operators running unsharded", Args: cobra.NoArgs,
		RunE: c.Connected(func(ctx context.Context, _ []string) error {
			if c.Explicit && c.Namespace != c.MeshNamespace(ctx) {
				return errors.New("uninstall removes the mesh from the whole cluster: leave out --namespace")
			}
			if err := u.plan(ctx); err != nil {
				return err
			}
			switch {
			case dryRun:
				return c.Print(&u.report)
			case !yes:
				return errors.Join(c.Print(&u.report), errors.New("nothing was changed: run it again with --yes"))
			}
			for _, step := range []func(context.Context) error{
				u.deleteRules, u.deleteShardLocks, u.unmesh, u.stopManager, u.deleteManaged, u.stripSlotLabels, u.deleteMesh,
			} {
				if err := step(ctx); err != nil {
					return fmt.Errorf("%w\nRun `ctrlmesh uninstall --yes` again to go on from here", err)
				}
			}
			u.report.Done = true
			return c.Print(&u.report)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Go ahead; without it, only say what would be done")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Say what would be done")
	session.AddTimeout(cmd, &u.timeout, 10*time.Minute)
	return cmd
}

func (u *uninstaller) note(format string, args ...any) {
	u.report.Notes = append(u.report.Notes, fmt.Sprintf(format, args...))
}

// rules lists the mesh's custom resources, whose CRDs may be gone already.
func (u *uninstaller) rules(ctx context.Context) ([]metav1.PartialObjectMetadata, error) {
	var all []metav1.PartialObjectMetadata
	for _, kind := range []schema.GroupVersionKind{session.FaultKind, session.FilterKind, session.ConfigKind, session.BreakerKind} {
		list, err := u.ListMetadata(ctx, kind)
		if err == nil {
			all = append(all, list.Items...)
		} else if !session.Absent(err) {
			return nil, err
		}
	}
	return all, nil
}

func describe(object *metav1.PartialObjectMetadata) string {
	return object.Kind + " " + object.Namespace + "/" + object.Name
}

// plan changes nothing, and refuses an uninstall that would hang or leave several writers.
func (u *uninstaller) plan(ctx context.Context) (err error) {
	u.home = u.MeshNamespace(ctx)
	if u.running, err = u.Manager(ctx); err != nil {
		return err
	}
	if u.sharded, err = u.Configs(ctx, metav1.NamespaceAll); !session.Absent(err) {
		return err
	}
	objects, err := u.rules(ctx)
	if err != nil {
		return err
	}
	for i := range objects {
		u.report.Deleted = append(u.report.Deleted, describe(&objects[i]))
		if slices.Contains(objects[i].Finalizers, podspec.Finalizer) && (u.running == nil || u.running.Status.AvailableReplicas == 0) {
			return fmt.Errorf("the manager is not running, and only it can safely end %s: bring it back with `ctrlmesh install` first", describe(&objects[i]))
		}
	}
	workloads, err := u.AllWorkloads(ctx)
	if err != nil {
		return err
	}
	workloads = slices.DeleteFunc(workloads, func(w session.Workload) bool { return !w.Marked() })
	for _, w := range workloads {
		u.report.Unmeshed = append(u.report.Unmeshed, w.String())
	}
	for i := range u.sharded {
		if err := u.planConfig(&u.sharded[i], workloads); err != nil {
			return err
		}
	}
	if session.ByHelm(u.running) {
		u.note("Helm installed the mesh: run `helm uninstall` afterwards, to drop its record of the release.")
	}
	return u.planSlotLabels(ctx)
}

func (u *uninstaller) planConfig(config *v1alpha1.ShardingConfig, workloads []session.Workload) error {
	var replicas int32
	for _, w := range workloads {
		if w.Object.GetNamespace() == config.Namespace && session.Selects(&config.Spec.Selector, w.Template.Labels) {
			replicas += w.Replicas
		}
	}
	if config.Spec.LeaderElection.Type == v1alpha1.LockNone && replicas > 1 {
		return fmt.Errorf("the operator of the ShardingConfig %s/%s elects no leader, so without the mesh its %d pods would all write everything: scale it to one pod first",
			config.Namespace, config.Name, replicas)
	}
	if r := config.Status.Rollout; r != nil && r.Phase != v1alpha1.RolloutComplete {
		u.note("The rollout of %s/%s is %s: without the mesh, all its pods get the newest revision.", config.Namespace, config.Name, r.Phase)
	}
	return nil
}

// deleteRules has the manager end all sharding and release the operators' locks. Breakers protect until that is over.
func (u *uninstaller) deleteRules(ctx context.Context) error {
	u.Say("Switching sharding off")
	return session.Await(ctx, u.timeout, func() (string, error) {
		objects, err := u.rules(ctx)
		var left []string
		for i := range objects {
			object := &objects[i]
			if object.Kind == session.BreakerKind.Kind && objects[0].Kind != session.BreakerKind.Kind {
				break
			}
			left = append(left, describe(object))
			if object.DeletionTimestamp == nil {
				err = errors.Join(err, client.IgnoreNotFound(u.Delete(ctx, object)))
			}
		}
		return session.Listed("not gone yet; `ctrlmesh status -A` says why", left), err
	})
}

func (u *uninstaller) stopManager(ctx context.Context) error {
	u.Say("Stopping the webhooks and the manager")
	if err := u.deleteFromManifest(ctx, "MutatingWebhookConfiguration", "Deployment"); err != nil {
		return err
	}
	// While it runs, it would put back what the next steps remove.
	return session.Await(ctx, u.timeout, func() (string, error) {
		pods, err := u.ListMetadata(ctx, corev1.SchemeGroupVersion.WithKind("Pod"), client.InNamespace(u.home), session.ManagerLabels)
		if err != nil || len(pods.Items) == 0 {
			return "", err
		}
		return describe(&pods.Items[0]) + " has not ended", nil
	})
}

func (u *uninstaller) stopInjecting(ctx context.Context) error {
	return client.IgnoreNotFound(u.Delete(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: webhooks.InjectConfiguration}}))
}

func (u *uninstaller) deleteMesh(ctx context.Context) error {
	u.Say("Deleting the mesh's own objects")
	return u.deleteFromManifest(ctx)
}

// deleteFromManifest deletes the objects of some kinds, or of all, last first.
func (u *uninstaller) deleteFromManifest(ctx context.Context, kinds ...string) error {
	objects, err := session.Manifest(session.Images{})
	if err != nil {
		return err
	}
	for _, object := range slices.Backward(objects) {
		// A namespace that a Helm release was put in may hold other things.
		foreign := object.GetKind() == "Namespace" && (u.home != session.DefaultMeshNamespace || session.ByHelm(u.running))
		if foreign || (len(kinds) > 0 && !slices.Contains(kinds, object.GetKind())) {
			continue
		}
		if object.GetNamespace() != "" {
			object.SetNamespace(u.home)
		}
		if err := u.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); !session.Absent(err) {
			return fmt.Errorf("delete %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}
