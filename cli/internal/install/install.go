// Package install is `ctrlmesh install`.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/version"
)

type installOptions struct {
	images       session.Images
	dryRun, wait bool
	timeout      time.Duration
}

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	var o installOptions
	cmd := &cobra.Command{
		Use: "install", Short: "Install or upgrade the mesh", Args: cobra.NoArgs,
		Long: "Install or upgrade the mesh, by server-side apply. It keeps your rules in the ClusterRole ctrlmesh-backfill, and undoes other edits\n" +
			"to fields that the manifests set, so upgrade a kustomize overlay with kustomize. It refuses to overwrite a Helm release.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if strings.ContainsFunc(o.images.Manager+o.images.Proxy, func(r rune) bool { return unicode.IsSpace(r) || r == '$' }) {
				return errors.New("an image is written REGISTRY/NAME:TAG, with no space or $")
			}
			if o.dryRun {
				return c.printManifest(o.images)
			}
			if err := c.Connect(); err != nil {
				return err
			}
			return c.install(cmd.Context(), o)
		},
	}
	manager, proxy := version.Images()
	cmd.Flags().StringVar(&o.images.Manager, "manager-image", manager, "The manager's image; if empty, the one installed, or else the manifest's")
	cmd.Flags().StringVar(&o.images.Proxy, "proxy-image", proxy, "The sidecar's image; if empty, the one installed, or else the manifest's")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Print the manifests; no cluster is needed")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until the manager runs and the webhook answers")
	session.AddTimeout(cmd, &o.timeout, 5*time.Minute)
	return cmd
}

func (c *command) printManifest(with session.Images) error {
	objects, err := session.Manifest(with)
	if err != nil {
		return err
	}
	if c.Format == session.FormatJSON {
		list := &unstructured.UnstructuredList{}
		list.SetAPIVersion("v1")
		list.SetKind("List")
		for _, object := range objects {
			list.Items = append(list.Items, *object)
		}
		return (&printers.JSONPrinter{}).PrintObj(list, c.Out)
	}
	var printer printers.YAMLPrinter
	for _, object := range objects {
		if err := printer.PrintObj(object, c.Out); err != nil {
			return err
		}
	}
	return nil
}

func (c *command) install(ctx context.Context, o installOptions) error {
	if c.Explicit && c.Namespace != session.DefaultMeshNamespace {
		return fmt.Errorf("the mesh installs into %s: leave out --namespace", session.DefaultMeshNamespace)
	}
	if _, err := c.SupportedKubernetes(); err != nil {
		return err
	}
	installed, err := c.Manager(ctx)
	if err != nil {
		return err
	}
	if session.ByHelm(installed) {
		return errors.New("the mesh was installed by Helm: upgrade it with `helm upgrade`")
	}
	if installed != nil {
		have := session.ImagesOf(installed)
		if o.images.Manager != "" && o.images.Manager != have.Manager && o.images.Proxy == "" {
			c.Say("warning: the sidecar's image stays %s. The manager injects containers that only its own release's image can run: give --proxy-image too", have.Proxy)
		}
		if o.images == (session.Images{}) {
			c.Say("warning: this command is no release and has no images of its own, so the manager stays %s. To upgrade it, give --manager-image and --proxy-image", have.Manager)
		}
		o.images = session.Images{Manager: cmp.Or(o.images.Manager, have.Manager), Proxy: cmp.Or(o.images.Proxy, have.Proxy)}
	}
	objects, err := session.Manifest(o.images)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := c.apply(ctx, object, o.timeout); err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	if !o.wait {
		return c.Done("The mesh's %d objects are applied.", len(objects))
	}
	c.Say("Waiting for the manager in %s", session.DefaultMeshNamespace)
	if err := session.Await(ctx, o.timeout, func() (string, error) { return c.installPending(ctx) }); err != nil {
		return err
	}
	return c.Done("The mesh is installed. Next: `ctrlmesh suggest deployment/NAME -n NAMESPACE`.")
}

func (c *command) apply(ctx context.Context, object *unstructured.Unstructured, timeout time.Duration) error {
	exists := false
	err := session.Await(ctx, timeout, func() (string, error) {
		live := object.DeepCopy()
		err := c.Get(ctx, client.ObjectKeyFromObject(object), live)
		if exists = err == nil; exists && live.GetDeletionTimestamp() != nil {
			return "an earlier one is still being deleted", nil
		}
		return "", client.IgnoreNotFound(err)
	})
	if err != nil {
		return err
	}
	if exists && object.GetKind() == "ClusterRole" && object.GetName() == session.BackfillRoleName {
		return c.narrowBackfill(ctx)
	}
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("ctrlmesh"), client.ForceOwnership)
}

// narrowBackfill replaces a rule for all resources by rules for those that the stored configs want labelled. Any other
// rule is the administrator's, and stays.
func (c *command) narrowBackfill(ctx context.Context) error {
	var role rbacv1.ClusterRole
	if err := c.Get(ctx, client.ObjectKey{Name: session.BackfillRoleName}, &role); err != nil {
		return err
	}
	i := slices.IndexFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, "*") && slices.Contains(rule.Resources, "*")
	})
	configs, err := c.Configs(ctx, metav1.NamespaceAll)
	if i < 0 || err != nil {
		return err
	}
	for _, config := range configs {
		labelled, _ := shardspec.Labelled(&config.Spec)
		for _, r := range labelled {
			role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{r.Group}, Resources: []string{r.Resource}, Verbs: role.Rules[i].Verbs})
		}
	}
	role.Rules = slices.Delete(role.Rules, i, i+1)
	return c.Update(ctx, &role)
}

func (c *command) installPending(ctx context.Context) (string, error) {
	manager, err := c.Manager(ctx)
	if err != nil || manager == nil {
		return "the manager's Deployment has been deleted", err
	}
	trouble, err := c.ManagerTrouble(ctx, manager)
	if strings.Contains(trouble, "ImagePull") {
		trouble += "\nPush the images with `make release REGISTRY=...`, and name them with --manager-image and --proxy-image"
	}
	if strings.Contains(trouble, "InvalidImageName") {
		return "", errors.New(trouble)
	}
	if err != nil || trouble != "" {
		return trouble, err
	}
	if err := c.ProbeWebhook(ctx, manager.Namespace); err != nil {
		return "the webhook does not answer: " + err.Error(), nil
	}
	return "", nil
}
