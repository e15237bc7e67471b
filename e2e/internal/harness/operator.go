package harness

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Names in an Operator's namespace.
const (
	OperatorName      = "widget-operator" // the workload, its service account, and its pods' label "app"
	OperatorContainer = "operator"
	ConfigName        = "widget"
)

// Operator is examples/widget in a namespace and an API group of its own, so that tests do not see each other's Widgets.
// Its Client knows that group's Widgets.
type Operator struct {
	*Cluster
	Client    client.Client
	Namespace string
	Group     string

	statefulSet bool
}

// Workload says how an Operator runs.
type Workload struct {
	Replicas int32
	// StatefulSet asks for one, with OnDelete and parallel starts, in place of a Deployment with maxUnavailable 0.
	StatefulSet bool
	// Unmeshed leaves the template unmarked. Otherwise the pods are meshed, and wait for the ShardingConfig if Sharded.
	Unmeshed bool
	Sharded  bool
	// Args are flags of examples/widget.
	Args []string
	// Name and Labels tell a second workload from the first.
	Name   string
	Labels map[string]string
	// Change edits the template last.
	Change func(*corev1.PodTemplateSpec)
}

// NewOperator installs the CRD and the Roles, and starts no pod.
func (c *Cluster) NewOperator(prefix string) *Operator {
	c.t.Helper()
	o := &Operator{Cluster: c, Namespace: c.Namespace(prefix)}
	o.Group = o.Namespace + "." + widgetv1.Group
	o.Client = c.newClient(func(scheme *runtime.Scheme) { widgetv1.AddToScheme(scheme, o.Group) })
	c.Apply(o.Namespace, o.example("deploy/example.com_widgets.yaml"))
	c.Apply(o.Namespace, o.example("deploy/rbac.yaml"))
	c.Await("the Widget CRD", func() error { return o.Client.List(c.t.Context(), &widgetv1.WidgetList{}) })
	c.t.Cleanup(o.remove)
	return o
}

func (o *Operator) example(file string) string {
	return strings.NewReplacer(widgetv1.Group, o.Group, "widget-system", o.Namespace).Replace(o.ReadFile("examples/widget/" + file))
}

// remove stops the pods at once, which the namespace's deletion would not, and clears the shared namespaces.
func (o *Operator) remove() {
	ctx := context.Background()
	if !o.t.Failed() { // else the dump needs them
		for _, kind := range []client.Object{&appsv1.Deployment{}, &appsv1.StatefulSet{}} {
			assert.NoError(o.t, o.Client.DeleteAllOf(ctx, kind, client.InNamespace(o.Namespace)))
		}
	}
	var made appsv1.DeploymentList
	assert.NoError(o.t, o.Client.List(ctx, &made, client.MatchingLabels{"app.kubernetes.io/managed-by": o.Group}))
	for _, deployment := range made.Items {
		assert.NoError(o.t, client.IgnoreNotFound(o.Client.Delete(ctx, &deployment)))
	}
}

// Deploy creates the workload, and does not wait.
func (o *Operator) Deploy(w Workload) {
	o.t.Helper()
	var deployment appsv1.Deployment
	require.NoError(o.t, yaml.UnmarshalStrict([]byte(o.example("deploy/operator.yaml")), &deployment))
	spec, template := &deployment.Spec, &deployment.Spec.Template
	spec.Replicas = &w.Replicas
	template.Spec.Containers[0].Args = append([]string{"--group=" + o.Group}, w.Args...)
	if w.Name != "" {
		deployment.Name = w.Name
	}
	for key, value := range w.Labels {
		template.Labels[key], spec.Selector.MatchLabels[key] = value, value
	}
	if !w.Unmeshed {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, podspec.Inject, "true")
	}
	if w.Sharded {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, podspec.ShardingConfig, ConfigName)
	}
	if w.Change != nil {
		w.Change(template)
	}
	if o.statefulSet = w.StatefulSet; !w.StatefulSet {
		o.Create(&deployment)
		return
	}
	o.Create(&appsv1.StatefulSet{ObjectMeta: deployment.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Replicas: spec.Replicas, Selector: spec.Selector, Template: *template,
		PodManagementPolicy: appsv1.ParallelPodManagement,
		UpdateStrategy:      appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}})
}

func (o *Operator) editWorkload(change func(replicas *int32, template *corev1.PodTemplateSpec)) {
	o.t.Helper()
	name := metav1.ObjectMeta{Namespace: o.Namespace, Name: OperatorName}
	if o.statefulSet {
		set := &appsv1.StatefulSet{ObjectMeta: name}
		o.Update(set, func() { change(set.Spec.Replicas, &set.Spec.Template) })
		return
	}
	deployment := &appsv1.Deployment{ObjectMeta: name}
	o.Update(deployment, func() { change(deployment.Spec.Replicas, &deployment.Spec.Template) })
}

// Scale sets the replicas, and does not wait.
func (o *Operator) Scale(n int32) {
	o.t.Helper()
	o.editWorkload(func(replicas *int32, _ *corev1.PodTemplateSpec) { *replicas = n })
}

// SetArgs makes a new revision, and does not wait. "--version=v2" is a good one, an unknown flag crashes,
// and "--lock=other" never leads.
func (o *Operator) SetArgs(args ...string) {
	o.t.Helper()
	o.editWorkload(func(_ *int32, template *corev1.PodTemplateSpec) {
		template.Spec.Containers[0].Args = append([]string{"--group=" + o.Group}, args...)
	})
}

// OperatorPods returns the operator's pods, terminating ones too.
func (o *Operator) OperatorPods() []corev1.Pod {
	o.t.Helper()
	return o.Pods(o.Namespace, "app="+OperatorName)
}

// Shard changes the ShardingConfig, and does not wait. The first call starts from examples/widget/shardingconfig.yaml.
func (o *Operator) Shard(change func(*v1alpha1.ShardingConfigSpec)) {
	o.t.Helper()
	o.Await("the ShardingConfig to be accepted", func() error {
		config, err := o.ShardingConfig(o.Namespace, ConfigName)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if err == nil {
			change(&config.Spec)
			err = o.Client.Update(o.t.Context(), config)
		} else {
			require.NoError(o.t, yaml.UnmarshalStrict([]byte(o.example("shardingconfig.yaml")), config))
			change(&config.Spec)
			err = o.Client.Create(o.t.Context(), config)
		}
		o.failIfRefused(err)
		return err
	})
}

// Shards is a change for Shard.
func Shards(n int32) func(*v1alpha1.ShardingConfigSpec) {
	return func(spec *v1alpha1.ShardingConfigSpec) { spec.Root.Shards = n }
}

// AwaitSharded waits until the ShardingConfig is Ready with exactly so many pods, all ready and in their shards.
func (o *Operator) AwaitSharded(pods int) v1alpha1.ShardingConfigStatus {
	o.t.Helper()
	return o.AwaitConfig(o.Namespace, ConfigName, fmt.Sprintf("Ready with %d pods", pods), func(config *v1alpha1.ShardingConfig) error {
		if err := errors.Join(HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue), allReady(o.OperatorPods(), pods)); err != nil {
			return err
		}
		if int(config.Status.Pods) != pods {
			return fmt.Errorf("status counts %d pods", config.Status.Pods)
		}
		return nil
	})
}

// ShardingConfig reads one.
func (c *Cluster) ShardingConfig(namespace, name string) (*v1alpha1.ShardingConfig, error) {
	config := &v1alpha1.ShardingConfig{}
	return config, c.Client.Get(c.t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, config)
}

// AwaitConfig waits until a ShardingConfig's status is of its current generation and passes check.
func (c *Cluster) AwaitConfig(namespace, name, what string, check func(*v1alpha1.ShardingConfig) error) v1alpha1.ShardingConfigStatus {
	c.t.Helper()
	var config *v1alpha1.ShardingConfig
	c.Await(what, func() (err error) {
		if config, err = c.ShardingConfig(namespace, name); err != nil {
			return err
		}
		if config.Status.ObservedGeneration != config.Generation {
			return errors.New("the status is of an older generation")
		}
		return check(config)
	})
	return config.Status
}

// HasCondition returns an error unless the condition has that status and its message holds all the words.
func HasCondition(config *v1alpha1.ShardingConfig, kind string, status metav1.ConditionStatus, words ...string) error {
	condition := meta.FindStatusCondition(config.Status.Conditions, kind)
	if condition == nil {
		return fmt.Errorf("there is no condition %s", kind)
	}
	ok := condition.Status == status
	for _, word := range words {
		ok = ok && strings.Contains(condition.Reason+": "+condition.Message, word)
	}
	if !ok {
		return fmt.Errorf("%s is %s, %s: %s", kind, condition.Status, condition.Reason, condition.Message)
	}
	return nil
}
