package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/version"
	"ctrlmesh.dev/ctrlmesh/manifests"
)

type installOptions struct {
	images       images
	dryRun, wait bool
	timeout      time.Duration
}

func (a *app) installCommand() *cobra.Command {
	var o installOptions
	cmd := &cobra.Command{
		Use: "install", Short: "Install or upgrade the mesh", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if strings.ContainsFunc(o.images.Manager+o.images.Proxy, func(r rune) bool { return unicode.IsSpace(r) || r == '$' }) {
				return errors.New("an image is written REGISTRY/NAME:TAG, with no space or $")
			}
			if o.dryRun {
				return a.printManifest(o.images)
			}
			c, err := a.connect()
			if err != nil {
				return err
			}
			return a.install(cmd.Context(), c, o)
		},
	}
	manager, proxy := version.Images()
	cmd.Flags().StringVar(&o.images.Manager, "manager-image", manager, "The manager's image; if empty, the one installed, or else the manifest's")
	cmd.Flags().StringVar(&o.images.Proxy, "proxy-image", proxy, "The sidecar's image; if empty, the one installed, or else the manifest's")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Print the manifests; no cluster is needed")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until the manager runs and the webhook answers")
	addTimeout(cmd, &o.timeout, 5*time.Minute)
	return cmd
}

// manifest returns the mesh's objects in the order in which they are applied. An empty image stays as it is.
func manifest(with images) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests.Install))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil && object.GetKind() == "Deployment" {
			err = setImages(object, with)
		}
		if err != nil {
			return nil, fmt.Errorf("read the embedded manifest: %w", err)
		}
		if object.GetKind() != "" {
			objects = append(objects, object)
		}
	}
}

func setImages(object *unstructured.Unstructured, with images) error {
	var manager appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &manager); err != nil {
		return err
	}
	container := &manager.Spec.Template.Spec.Containers[0]
	container.Image = cmp.Or(with.Manager, container.Image)
	for i, arg := range container.Args {
		if strings.HasPrefix(arg, proxyImageFlag) && with.Proxy != "" {
			container.Args[i] = proxyImageFlag + with.Proxy
		}
	}
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&manager.Spec)
	object.Object["spec"] = spec
	return err
}

func (a *app) printManifest(with images) error {
	objects, err := manifest(with)
	if err != nil {
		return err
	}
	if a.format == formatJSON {
		list := &unstructured.UnstructuredList{}
		list.SetAPIVersion("v1")
		list.SetKind("List")
		for _, object := range objects {
			list.Items = append(list.Items, *object)
		}
		return (&printers.JSONPrinter{}).PrintObj(list, a.Out)
	}
	var printer printers.YAMLPrinter
	for _, object := range objects {
		if err := printer.PrintObj(object, a.Out); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) install(ctx context.Context, c *cluster, o installOptions) error {
	if c.explicit && c.namespace != defaultMeshNamespace {
		return fmt.Errorf("the mesh installs into %s: leave out --namespace", defaultMeshNamespace)
	}
	if f := c.checkVersion(); f.Result == failed {
		return errors.New(f.Message)
	}
	installed, err := c.manager(ctx)
	if err != nil {
		return err
	}
	if byHelm(installed) {
		return errors.New("the mesh was installed by Helm: upgrade it with `helm upgrade`")
	}
	if installed != nil {
		have := imagesOf(installed)
		if o.images.Manager != "" && o.images.Manager != have.Manager && o.images.Proxy == "" {
			a.say("warning: the sidecar's image stays %s. The manager injects containers that only its own release's image can run: give --proxy-image too", have.Proxy)
		}
		if o.images == (images{}) {
			a.say("warning: this command is no release and has no images of its own, so the manager stays %s. To upgrade it, give --manager-image and --proxy-image", have.Manager)
		}
		o.images = images{cmp.Or(o.images.Manager, have.Manager), cmp.Or(o.images.Proxy, have.Proxy)}
	}
	objects, err := manifest(o.images)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := a.apply(ctx, c, object, o.timeout); err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	if !o.wait {
		return a.done("The mesh's %d objects are applied.", len(objects))
	}
	a.say("Waiting for the manager in %s", defaultMeshNamespace)
	if err := await(ctx, o.timeout, func() (string, error) { return c.installPending(ctx) }); err != nil {
		return err
	}
	return a.done("The mesh is installed. Next: `ctrlmesh suggest deployment/NAME -n NAMESPACE`.")
}

func (a *app) apply(ctx context.Context, c *cluster, object *unstructured.Unstructured, timeout time.Duration) error {
	exists := false
	err := await(ctx, timeout, func() (string, error) {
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
	if exists && object.GetKind() == "ClusterRole" && object.GetName() == backfillRoleName {
		return c.narrowBackfill(ctx)
	}
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("ctrlmesh"), client.ForceOwnership)
}

// narrowBackfill replaces a rule for all resources by rules for those that the stored configs want labelled. Any other
// rule is the administrator's, and stays.
func (c *cluster) narrowBackfill(ctx context.Context) error {
	var role rbacv1.ClusterRole
	if err := c.Get(ctx, client.ObjectKey{Name: backfillRoleName}, &role); err != nil {
		return err
	}
	i := slices.IndexFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, "*") && slices.Contains(rule.Resources, "*")
	})
	configs, err := c.configs(ctx, metav1.NamespaceAll)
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

func (c *cluster) installPending(ctx context.Context) (string, error) {
	manager, err := c.manager(ctx)
	if err != nil || manager == nil {
		return "the manager's Deployment has been deleted", err
	}
	trouble, err := c.managerTrouble(ctx, manager)
	if strings.Contains(trouble, "ImagePull") {
		trouble += "\nPush the images with `make release REGISTRY=...`, and name them with --manager-image and --proxy-image"
	}
	if strings.Contains(trouble, "InvalidImageName") {
		return "", errors.New(trouble)
	}
	if err != nil || trouble != "" {
		return trouble, err
	}
	if err := c.probeWebhook(ctx, manager.Namespace); err != nil {
		return "the webhook does not answer: " + err.Error(), nil
	}
	return "", nil
}
