package previewer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// change is what the user wants previewed.
type change struct {
	operator Operator
	// layout is nil unless a ShardingConfig was given.
	layout *ownership.Layout
}

func (c *command) readChange(ctx context.Context, today session.Workload, files, images []string) (*change, error) {
	result := &change{operator: asOperator(today, c.Namespace)}
	var config *v1alpha1.ShardingConfig
	replicas := today.Replicas
	var given []v1alpha1.CacheFilter
	for _, file := range files {
		documents, err := c.readDocuments(file)
		used := false
		for i := 0; err == nil && i < len(documents); i++ {
			var head metav1.PartialObjectMetadata
			if err = yaml.Unmarshal(documents[i], &head); err != nil || cmp.Or(head.Namespace, c.Namespace) != c.Namespace {
				continue
			}
			switch {
			case head.Kind == session.ConfigKind.Kind && config != nil:
				err = errors.New("there is more than one ShardingConfig: preview one at a time")
			case head.Kind == session.ConfigKind.Kind:
				used, config = true, &v1alpha1.ShardingConfig{}
				err = yaml.UnmarshalStrict(documents[i], config)
			case head.Kind == session.FilterKind.Kind:
				used, given = true, append(given, v1alpha1.CacheFilter{})
				err = yaml.UnmarshalStrict(documents[i], &given[len(given)-1])
			case head.Kind == today.Kind && head.Name == today.Object.GetName():
				object := map[string]client.Object{"Deployment": &appsv1.Deployment{}, "StatefulSet": &appsv1.StatefulSet{}}[head.Kind]
				if used, err = true, yaml.UnmarshalStrict(documents[i], object); err == nil {
					result.operator, replicas = asOperator(session.AsWorkload(object), c.Namespace), session.AsWorkload(object).Replicas
				}
			case head.Kind != "":
				c.Say("Leaving out %s %s, which cannot be previewed", head.Kind, head.Name)
			}
		}
		if err == nil && !used {
			err = fmt.Errorf("it has neither %s, a ShardingConfig nor a CacheFilter for the namespace %s", today, c.Namespace)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	if len(result.operator.Template.Spec.Containers) == 0 {
		return nil, fmt.Errorf("the changed %s has no containers: give all of it, not a patch", today.Kind)
	}
	for _, image := range images {
		if err := setImage(&result.operator.Template.Spec, image); err != nil {
			return nil, err
		}
	}
	var err error
	if result.operator.Filters, err = c.filtersWith(ctx, given, result.operator.Template.Labels); err != nil || config == nil {
		return result, err
	}
	if config.Namespace = c.Namespace; !session.Selects(&config.Spec.Selector, result.operator.Template.Labels) {
		return nil, fmt.Errorf("the selector of ShardingConfig %s does not match the pods of %s", config.Name, today)
	}
	result.layout, err = c.layoutOf(ctx, config, replicas)
	return result, err
}

// filtersWith returns the filters that a new pod would get if the given ones were applied.
func (c *command) filtersWith(ctx context.Context, given []v1alpha1.CacheFilter, podLabels map[string]string) (rules.Filters, error) {
	for i := range given {
		if given[i].Namespace = c.Namespace; !session.Selects(&given[i].Spec.Selector, podLabels) {
			return nil, fmt.Errorf("the selector of CacheFilter %s does not match the operator's pods", given[i].Name)
		}
		if err := c.Admit(ctx, session.FilterKind, &given[i]); err != nil {
			return nil, fmt.Errorf("the CacheFilter %s would be refused: %w", given[i].Name, err)
		}
	}
	stored, err := c.CacheFilters(ctx, c.Namespace)
	return trafficspec.FiltersFor(append(stored, given...), podLabels), err
}

// readDocuments splits a file as kubectl does.
func (c *command) readDocuments(file string) (documents [][]byte, err error) {
	source := c.In
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer func() { _ = opened.Close() }()
		source = opened
	}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(transform.NewReader(source, unicode.BOMOverride(unicode.UTF8.NewDecoder()))))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		var list struct {
			Kind  string
			Items []runtime.RawExtension
		}
		if err = cmp.Or(err, yaml.Unmarshal(document, &list)); err != nil {
			return nil, err
		}
		if list.Kind != "List" {
			documents = append(documents, document)
		}
		for _, item := range list.Items {
			documents = append(documents, item.Raw)
		}
	}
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
func (c *command) layoutOf(ctx context.Context, config *v1alpha1.ShardingConfig, replicas int32) (*ownership.Layout, error) {
	if err := c.Admit(ctx, session.ConfigKind, config); err != nil {
		return nil, fmt.Errorf("the ShardingConfig %s would be refused: %w", config.Name, err)
	}
	stored, err := c.Ledger(ctx, config.Namespace)
	if err != nil {
		return nil, err
	}
	var previous *ownership.Layout
	if record := stored.Configs[config.Name]; record != nil {
		previous = stored.Layouts[record.Layout]
	}
	resolved := shardspec.Resolved{RootShards: shardspec.RootShardsFor(&config.Spec, int(replicas))}
	if resolved.Catalog, err = c.Catalog(); err != nil {
		return nil, err
	}
	if len(shardspec.NamespaceSelectors(&config.Spec)) > 0 {
		namespaces, err := c.ListMetadata(ctx, session.NamespaceKind)
		if err == nil {
			resolved.Namespaces, err = shardspec.SelectNamespaces(&config.Spec, namespaces.Items)
		}
		if err != nil {
			return nil, err
		}
	}
	return shardspec.Layout(config, resolved, previous), nil
}
