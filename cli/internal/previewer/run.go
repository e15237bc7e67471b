// Package previewer runs copies of an operator that can change nothing, and reports what they tried.
package previewer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/cli/internal/tunnel"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

const (
	// startTimeout is how long a copy has to be scheduled and to pull its images.
	startTimeout  = 3 * time.Minute
	pollInterval  = 500 * time.Millisecond
	progressEvery = 5 * time.Second
	controlRole   = "control-"
)

// Operator is what a copy is made from.
type Operator struct {
	Template *corev1.PodTemplateSpec
	// Claims are a StatefulSet's volumeClaimTemplates.
	Claims []corev1.PersistentVolumeClaim
	// Filters are the CacheFilters that would select its pods.
	Filters rules.Filters
	// Edits are the user's changes to objects.
	Edits []preview.Edit
}

// Previewer runs copies of one operator.
type Previewer struct {
	*session.Session
	Resources apiresources.Catalog
	Workload  session.Workload
	// Today is the operator as it runs.
	Today Operator

	options Options
	// podOwners are those of the operator's real pods.
	podOwners []metav1.OwnerReference
	samples   []preview.Edit
	// key is the same for all copies, so that their digests can be compared.
	key string
}

// findToday takes the CacheFilters from a running pod, since that may have fewer than are stored.
func (p *Previewer) findToday(ctx context.Context) error {
	p.Today = Operator{Template: p.Workload.Template, Claims: p.Workload.Claims}
	var pods corev1.PodList
	if err := p.List(ctx, &pods, client.InNamespace(p.Namespace), client.MatchingLabelsSelector{Selector: shardspec.Selector(p.Workload.Selector)}); err != nil {
		return err
	}
	if len(pods.Items) > 0 {
		p.Today.Filters, p.podOwners = meshpod.Filters(&pods.Items[0]), pods.Items[0].OwnerReferences
	}
	return nil
}

// Copy is one pod, and what it did.
type Copy struct {
	// Shard is "" for a copy that sees everything.
	Shard string
	Pod   string
	preview.Report
	// Busy means that it was still doing new things when its time was up.
	Busy bool

	role     string
	operator Operator
	layout   *ownership.Layout
	rebuild  *preview.Rebuild
	started  time.Time
	tunnel   *tunnel.Tunnel
	// setups are still to be sent: one that lets the operator start, and perhaps another for when it has settled.
	setups   []preview.Setup
	prepared bool
	// mishaps counts the attempts in a row to reach it that have failed.
	mishaps int
}

func (c *Copy) String() string {
	switch {
	case c.Shard != "":
		return fmt.Sprintf("the copy for shard %q", c.Shard)
	case strings.HasPrefix(c.role, controlRole):
		return "the copy of today's operator"
	}
	return "the changed copy"
}

// setupsFor has the operator's own settings in place before it starts. Other edits arrive as events, as they would in
// earnest. In a rebuild all are there from the start, and nothing is deleted.
func (p *Previewer) setupsFor(c *Copy) []preview.Setup {
	first := preview.Setup{PodLabels: c.operator.Template.Labels, PodOwners: p.podOwners, Rebuild: c.rebuild, Edits: slices.Clone(p.samples)}
	var later []preview.Edit
	for _, edit := range c.operator.Edits {
		switch isSetting := edit.Namespace == p.Namespace && (edit.Resource == "configmaps" || edit.Resource == "secrets"); {
		case c.rebuild != nil && edit.Wanted == nil:
		case c.rebuild != nil || isSetting:
			first.Edits = append(first.Edits, edit)
		default:
			later = append(later, edit)
		}
	}
	if later == nil {
		return []preview.Setup{first}
	}
	return []preview.Setup{first, {Edits: later}}
}

// run starts the copies, fills in their reports, and removes them. It fails if one never got to work.
func (p *Previewer) run(ctx context.Context, title string, copies ...*Copy) (err error) {
	groups, err := p.dryRunGroups(ctx)
	if err != nil {
		return err
	}
	run := strings.ToLower(rand.Text()[:5])
	pods := p.Clientset.CoreV1().Pods(p.Namespace)
	// These are the copies of commands that were killed. They do no harm, so failing to delete them is no reason to stop.
	_ = p.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(p.Namespace), client.HasLabels{preview.Label}, client.MatchingFields{"status.phase": string(corev1.PodFailed)})
	defer func() {
		for _, c := range copies {
			if c.tunnel != nil {
				c.tunnel.Close()
			}
			if c.Pod != "" {
				err = errors.Join(err, client.IgnoreNotFound(pods.Delete(context.WithoutCancel(ctx), c.Pod, metav1.DeleteOptions{})))
			}
		}
	}()
	for _, c := range copies {
		spec := preview.Spec{
			Key: p.key, DryRunGroups: groups, Layout: c.layout, Shard: c.Shard, Filters: c.operator.Filters, AllowOutbound: p.options.allowOutbound,
			TrustStatus: c.role == controlRole+"0",
		}
		pod, err := copyPod(c.operator, p.Namespace, run, c.role, spec, startTimeout+p.options.longest()+time.Minute)
		if c.setups = p.setupsFor(c); err == nil {
			err = p.create(ctx, c, pod)
		}
		if err != nil {
			return fmt.Errorf("cannot start %s: %w", c, err)
		}
	}
	p.Say("%s: copies that can change nothing are starting", title)
	return p.follow(ctx, copies)
}

// dryRunGroups returns the API groups that no aggregated apiserver has a part in.
func (p *Previewer) dryRunGroups(ctx context.Context) ([]string, error) {
	services := &unstructured.UnstructuredList{}
	services.SetAPIVersion("apiregistration.k8s.io/v1")
	services.SetKind("APIServiceList")
	if err := p.List(ctx, services); err != nil {
		return nil, fmt.Errorf("a preview must know which APIs are aggregated, since those may ignore a dry run: %w", err)
	}
	groups := p.Resources.Groups()
	for _, service := range services.Items {
		if backend, _, _ := unstructured.NestedMap(service.Object, "spec", "service"); backend != nil {
			group, _, _ := unstructured.NestedString(service.Object, "spec", "group")
			groups = slices.DeleteFunc(groups, func(g string) bool { return g == group })
		}
	}
	return groups, nil
}

// create makes sure by a dry run that the webhook would make the pod a copy.
func (p *Previewer) create(ctx context.Context, c *Copy, pod *corev1.Pod) error {
	standIns, err := replaceMounts(pod, c.setups[0].Edits)
	if err != nil {
		return err
	}
	const noPreview = "the mesh's webhook is not installed, is too old to know previews, or leaves this namespace out: run `ctrlmesh install`"
	admitted := pod.DeepCopy()
	switch err := p.Create(ctx, admitted, client.DryRunAll); {
	case apierrors.IsInvalid(err) && strings.Contains(err.Error(), preview.Volume):
		return errors.New(noPreview)
	case err != nil:
		return err
	}
	if sidecar := meshpod.Sidecar(admitted); sidecar == nil || !slices.ContainsFunc(sidecar.Env, func(v corev1.EnvVar) bool { return v.Name == preview.Env }) {
		return errors.New(noPreview)
	}
	if err := p.Create(ctx, pod); err != nil {
		return err
	}
	c.Pod = pod.Name
	for _, standIn := range standIns {
		standIn.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}})
		err = errors.Join(err, p.Create(ctx, standIn))
	}
	return err
}
