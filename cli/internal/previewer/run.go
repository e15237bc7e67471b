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
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/tunnel"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	// startTimeout is how long a copy has to be scheduled and to pull its images.
	startTimeout  = 3 * time.Minute
	pollInterval  = time.Second
	progressEvery = 5 * time.Second
)

// Operator is what a copy is made from.
type Operator struct {
	Namespace string
	Template  *corev1.PodTemplateSpec
	// Claims are a StatefulSet's volumeClaimTemplates.
	Claims []corev1.PersistentVolumeClaim
	// Filters are the CacheFilters that would select its pods.
	Filters rules.Filters
}

// Previewer runs copies in one cluster.
type Previewer struct {
	Client    client.Client
	Config    *rest.Config
	Clientset kubernetes.Interface
	Catalog   apiresources.Catalog
	// For is how long the copies run at most. They end sooner once none has done anything new for Quiet, unless that is 0.
	For, Quiet    time.Duration
	AllowOutbound bool
	// Progress is told how things stand.
	Progress func(format string, args ...any)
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
	started  time.Time
	tunnel   *tunnel.Tunnel
}

// Control returns a copy of an operator as it is.
func Control(operator Operator) *Copy { return &Copy{role: "control", operator: operator} }

// Candidates returns a copy of an operator for each shard of a layout, or with no layout just one.
func Candidates(operator Operator, layout *ownership.Layout) (copies []*Copy) {
	if layout == nil {
		return []*Copy{{role: "changed", operator: operator}}
	}
	// The fence would refuse all but shard 0 a write: Primary resource, and hide what those shards make of it.
	open := *layout
	open.Resources = slices.Clone(layout.Resources)
	for i := range open.Resources {
		if open.Resources[i].Write == ownership.WritePrimary {
			open.Resources[i].Write = ownership.WriteAny
		}
	}
	for i, shard := range layout.Shards {
		copies = append(copies, &Copy{Shard: shard.Name, role: fmt.Sprint("shard-", i), operator: operator, layout: &open})
	}
	return copies
}

func (c *Copy) String() string {
	switch {
	case c.Shard != "":
		return fmt.Sprintf("the copy for shard %q", c.Shard)
	case c.role == "control":
		return "the copy of today's operator"
	}
	return "the changed copy"
}

// Run starts the copies, fills in their reports, and removes them. It fails if one never got to work.
func (p *Previewer) Run(ctx context.Context, copies ...*Copy) (err error) {
	groups, err := p.dryRunGroups(ctx)
	if err != nil {
		return err
	}
	run, key := strings.ToLower(rand.Text()[:5]), rand.Text()
	pods := p.Clientset.CoreV1().Pods(copies[0].operator.Namespace)
	p.removeLeftovers(ctx, copies[0].operator.Namespace)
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
		spec := preview.Spec{Key: key, DryRunGroups: groups, Layout: c.layout, Shard: c.Shard, Filters: c.operator.Filters, AllowOutbound: p.AllowOutbound}
		pod, err := copyPod(c.operator, run, c.role, spec, startTimeout+p.For+time.Minute)
		if err == nil {
			err = p.create(ctx, pod)
		}
		if err != nil {
			return fmt.Errorf("cannot start %s: %w", c, err)
		}
		c.Pod = pod.Name
	}
	p.Progress("Started %d copies, which can change nothing", len(copies))
	return p.follow(ctx, copies)
}

// dryRunGroups returns the API groups that no aggregated apiserver has a part in.
func (p *Previewer) dryRunGroups(ctx context.Context) ([]string, error) {
	services := &unstructured.UnstructuredList{}
	services.SetAPIVersion("apiregistration.k8s.io/v1")
	services.SetKind("APIServiceList")
	if err := p.Client.List(ctx, services); err != nil {
		return nil, fmt.Errorf("a preview must know which APIs are aggregated, since those may ignore a dry run: %w", err)
	}
	groups := p.Catalog.Groups()
	for _, service := range services.Items {
		if backend, _, _ := unstructured.NestedMap(service.Object, "spec", "service"); backend != nil {
			group, _, _ := unstructured.NestedString(service.Object, "spec", "group")
			groups = slices.DeleteFunc(groups, func(g string) bool { return g == group })
		}
	}
	return groups, nil
}

// removeLeftovers deletes the copies of commands that were killed, once their deadline has ended them.
func (p *Previewer) removeLeftovers(ctx context.Context, namespace string) {
	// They do no harm, so failing to is no reason to stop.
	_ = p.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(namespace), client.HasLabels{preview.Label}, client.MatchingFields{"status.phase": string(corev1.PodFailed)})
}

// create makes sure by a dry run that the webhook would make the pod a copy.
func (p *Previewer) create(ctx context.Context, pod *corev1.Pod) error {
	const noPreview = "the mesh's webhook is not installed, is too old to know previews, or leaves this namespace out: run `ctrlmesh install`"
	admitted := pod.DeepCopy()
	switch err := p.Client.Create(ctx, admitted, client.DryRunAll); {
	case apierrors.IsInvalid(err) && strings.Contains(err.Error(), preview.Volume):
		return errors.New(noPreview)
	case err != nil:
		return err
	}
	if sidecar := meshpod.Sidecar(admitted); sidecar == nil || !slices.ContainsFunc(sidecar.Env, func(v corev1.EnvVar) bool { return v.Name == preview.Env }) {
		return errors.New(noPreview)
	}
	return p.Client.Create(ctx, pod)
}
