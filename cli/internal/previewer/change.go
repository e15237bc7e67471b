package previewer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// Change is what is to be previewed.
type Change struct {
	Operator
	// Layout is nil unless there is a ShardingConfig.
	Layout *ownership.Layout
	// unrehearsed names the objects that were given, and whose effect no copy can show.
	unrehearsed []string
}

func (p *Previewer) readChange(ctx context.Context, images, deletes []string) (*Change, error) {
	documents, err := p.readFiles()
	if err != nil {
		return nil, err
	}
	given := meshObjects{workload: p.Workload}
	var others []document
	for _, d := range documents {
		if taken, err := given.take(d, p.Namespace); err != nil {
			return nil, fmt.Errorf("%s: %s: %w", d.file, d, err)
		} else if !taken {
			others = append(others, d)
		}
	}
	change := &Change{Operator: p.Today}
	change.Template, change.Claims = given.workload.Template.DeepCopy(), given.workload.Claims
	if len(change.Template.Spec.Containers) == 0 {
		return nil, fmt.Errorf("the changed %s has no containers: give all of it, not a patch", p.Workload.Kind)
	}
	for _, image := range images {
		if err := setImage(&change.Template.Spec, image); err != nil {
			return nil, err
		}
	}
	if change.Edits, change.unrehearsed, err = p.edits(ctx, others); err != nil {
		return nil, err
	}
	if len(change.unrehearsed) > 0 && len(change.unrehearsed) == len(documents) && len(images)+len(deletes) == 0 {
		return nil, (&Result{Unrehearsed: change.unrehearsed}).Doubt()
	}
	for _, arg := range deletes {
		edit, err := p.deletion(ctx, arg)
		if err != nil {
			return nil, fmt.Errorf("--delete %s: %w", arg, err)
		}
		change.Edits = append(change.Edits, edit)
	}
	if change.Filters, err = p.filtersWith(ctx, given.filters, change.Template.Labels); err != nil || given.config == nil {
		return change, err
	}
	if given.config.Namespace = p.Namespace; !session.Selects(&given.config.Spec.Selector, change.Template.Labels) {
		return nil, fmt.Errorf("the selector of ShardingConfig %s does not match the pods of %s", given.config.Name, p.Workload)
	}
	change.Layout, err = p.layoutOf(ctx, given.config, given.workload.Replicas)
	return change, err
}

// meshObjects are the documents that say how the changed copy runs.
type meshObjects struct {
	workload session.Workload
	config   *v1alpha1.ShardingConfig
	filters  []v1alpha1.CacheFilter
}

func (m *meshObjects) take(d document, namespace string) (taken bool, err error) {
	switch mode, _, _ := unstructured.NestedString(d.Object, "spec", "mode"); {
	case cmp.Or(d.GetNamespace(), namespace) != namespace:
		return false, nil
	case d.GroupVersionKind() == session.ConfigKind && m.config != nil:
		return true, errors.New("there is more than one ShardingConfig: preview one at a time")
	case d.GroupVersionKind() == session.ConfigKind:
		m.config = &v1alpha1.ShardingConfig{}
		return true, d.into(m.config)
	case d.GroupVersionKind() == session.FilterKind:
		m.filters = append(m.filters, v1alpha1.CacheFilter{})
		return true, d.into(&m.filters[len(m.filters)-1])
	case d.GroupVersionKind() == session.BreakerKind && mode == string(v1alpha1.ModeAudit):
		return true, nil // It changes nothing.
	case d.GetKind() == m.workload.Kind && d.GetName() == m.workload.Object.GetName():
		object := map[string]client.Object{"Deployment": &appsv1.Deployment{}, "StatefulSet": &appsv1.StatefulSet{}}[d.GetKind()]
		err = d.into(object)
		m.workload = session.AsWorkload(object)
		return true, err
	}
	return false, nil
}

// filtersWith returns the filters that a new pod would get if the given ones were applied.
func (p *Previewer) filtersWith(ctx context.Context, given []v1alpha1.CacheFilter, podLabels map[string]string) (rules.Filters, error) {
	for i := range given {
		if given[i].Namespace = p.Namespace; !session.Selects(&given[i].Spec.Selector, podLabels) {
			return nil, fmt.Errorf("the selector of CacheFilter %s does not match the operator's pods", given[i].Name)
		}
		if err := p.Admit(ctx, session.FilterKind, &given[i]); err != nil {
			return nil, fmt.Errorf("the CacheFilter %s would be refused: %w", given[i].Name, err)
		}
	}
	stored, err := p.CacheFilters(ctx, p.Namespace)
	return trafficspec.FiltersFor(append(stored, given...), podLabels), err
}

func setImage(spec *corev1.PodSpec, flag string) error {
	name, image, named := strings.Cut(flag, "=")
	if !named {
		name, image = spec.Containers[0].Name, flag
	}
	var names []string
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range containers {
			if names = append(names, containers[i].Name); containers[i].Name == name {
				containers[i].Image = strings.TrimSpace(image)
			}
		}
	}
	if !slices.Contains(names, name) || !named && len(spec.Containers) > 1 || strings.TrimSpace(image) == "" {
		return fmt.Errorf("--image %s: write CONTAINER=IMAGE, with one of %s", flag, strings.Join(names, ", "))
	}
	return nil
}

// layoutOf returns the layout that the manager would make of a config.
func (p *Previewer) layoutOf(ctx context.Context, config *v1alpha1.ShardingConfig, replicas int32) (*ownership.Layout, error) {
	if err := p.Admit(ctx, session.ConfigKind, config); err != nil {
		return nil, fmt.Errorf("the ShardingConfig %s would be refused: %w", config.Name, err)
	}
	stored, err := p.Ledger(ctx, config.Namespace)
	if err != nil {
		return nil, err
	}
	var previous *ownership.Layout
	var called []int32
	if record := stored.Configs[config.Name]; record != nil {
		previous, called = stored.Layouts[record.Layout], record.Redirect.Ports
	}
	resolved := shardspec.Resolved{RootShards: shardspec.RootShardsFor(&config.Spec, serving.Wanted(&config.Spec, called), int(replicas)), Catalog: p.Resources}
	if len(shardspec.NamespaceSelectors(&config.Spec)) > 0 {
		namespaces, err := p.ListMetadata(ctx, session.NamespaceKind)
		if err == nil {
			resolved.Namespaces, err = shardspec.SelectNamespaces(&config.Spec, namespaces.Items)
		}
		if err != nil {
			return nil, err
		}
	}
	return shardspec.Layout(config, resolved, previous), nil
}
