package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
)

// template finds what can be seen without the mesh.
func (c *checker) template(context.Context) error {
	template := c.workload.Template
	if _, _, err := settings.Read(&template.ObjectMeta); err != nil {
		c.fail(err.Error(), "")
	}
	if template.Spec.HostNetwork {
		c.fail("hostNetwork is on, and a redirect there would affect the whole node", "switch hostNetwork off")
	}
	for _, container := range template.Spec.Containers {
		flag := slices.ContainsFunc(slices.Concat(container.Command, container.Args), func(arg string) bool {
			return strings.HasPrefix(arg, "-") && strings.HasPrefix(strings.TrimLeft(arg, "-"), "kubeconfig") && !strings.HasSuffix(arg, "=")
		})
		if flag || slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "KUBECONFIG" }) {
			c.warn("the container "+container.Name+" names a kubeconfig; the sidecar cannot serve one that has its own CA or a client certificate",
				"let the operator use its in-cluster configuration")
		}
	}
	c.passOtherwise(c.workload.String() + " uses the pod network and names no kubeconfig")
	return nil
}

// owner finds a workload whose edits something else will undo.
func (c *checker) owner(context.Context) error {
	owner, where := c.workload.Owner()
	if _, enrolled := c.workload.Object.GetAnnotations()[podspec.Enrolled]; owner != "" && enrolled {
		c.fail(fmt.Sprintf("%s owns %s, and will undo the manager's edit of its pod template", owner, c.workload), where)
	} else if owner != "" {
		c.warn(fmt.Sprintf("%s owns %s, and undoes changes to its annotations, replicas and strategy", owner, c.workload), where)
	}
	return nil
}

// HandleWarningHeader reports what the apiserver and its webhooks warn of.
func (c *checker) HandleWarningHeader(_ int, _, text string) {
	// The sidecar's egress variables are defined twice on purpose, which the apiserver warns of.
	if !strings.Contains(text, podspec.EnvOwnPrefix) {
		c.warn(text, "")
	}
}

// admission asks for a meshed pod in a dry run, so the verdict is the webhook's own, and that of every policy.
func (c *checker) admission(ctx context.Context) error {
	template := c.workload.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.GenerateName = "", "ctrlmesh-check-"
	if !metav1.HasLabel(pod.ObjectMeta, podspec.Inject) && !metav1.HasAnnotation(pod.ObjectMeta, podspec.Inject) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podspec.Inject, "true")
	}
	for _, claim := range c.workload.Claims {
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name})
	}
	if pod.Spec.HostNetwork {
		return nil
	}
	request := c.Clientset.CoreV1().RESTClient().Post().Namespace(c.Namespace).Resource("pods").Param("dryRun", metav1.DryRunAll)
	switch err := request.WarningHandler(c).Body(pod).Do(ctx).Into(pod); {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `cannot create resource "pods"`):
		return err
	case err != nil:
		c.fail("a meshed pod would be refused: "+err.Error(), "")
	case meshpod.Sidecar(pod) == nil:
		c.warn("a new pod would not get the sidecar", "install the mesh, and see that the template does not switch "+podspec.Inject+" off")
	case meshpod.MayBypass(pod):
		c.pass("a meshed pod is admitted, and redirected by environment variables")
	default:
		c.pass("a meshed pod is admitted, and redirected by iptables")
	}
	return nil
}

// findPods also gives the later checks the workload's pods.
func (c *checker) findPods(ctx context.Context) error {
	w := c.workload
	var all corev1.PodList
	if err := c.List(ctx, &all, client.InNamespace(c.Namespace)); err != nil {
		return err
	}
	c.pods = slices.DeleteFunc(all.Items, func(pod corev1.Pod) bool { return !w.Owns(&pod) || pod.DeletionTimestamp != nil })
	if !w.Marked() {
		fix := "annotate its pod template with " + podspec.Inject + `: "true"`
		if _, where := w.Owner(); where != "" {
			fix = where
		} else if w.Kind == "Deployment" || w.Kind == "StatefulSet" {
			fix = fmt.Sprintf("kubectl -n %s annotate %s %s %s=true", c.Namespace, strings.ToLower(w.Kind), w.Object.GetName(), podspec.Inject)
		}
		c.warn(w.String()+" is not meshed", fix)
		return nil
	}
	reports, err := c.DescribePods(ctx, c.Namespace, c.pods)
	if err != nil {
		return err
	}
	for i, r := range reports {
		switch {
		case c.pods[i].Labels[podspec.MeshedLabel] == "":
			c.warn(r.Name+" has no sidecar yet", "let the workload replace it, or delete it")
		case r.Problem == ledger.SilenceProblem && !meshpod.MayBypass(&c.pods[i]):
			c.warn(r.Name+" runs and has sent nothing through its sidecar",
				"nothing, if it has had no need of the apiserver; otherwise have it use the in-cluster configuration")
		case r.Problem != "":
			c.fail(r.Name+": "+r.Problem, "")
		case r.Outdated:
			c.warn(r.Name+" has a sidecar of an earlier release, which lacks the latest safeguards", "replace the pod")
		case r.Role == session.RoleWaiting:
			c.warn(r.Name+" waits for its rules or a shard", "ctrlmesh status -n "+c.Namespace)
		}
	}
	c.passOtherwise(fmt.Sprintf("%d are meshed, and none reports a problem", len(c.pods)))
	return nil
}

func (c *checker) ownConfig(ctx context.Context) error {
	template := c.workload.Template
	configs, err := c.Configs(ctx, c.Namespace)
	if !session.Absent(err) {
		return err
	}
	for i := range configs {
		if session.Selects(&configs[i].Spec.Selector, template.Labels) {
			c.config = &configs[i]
			return c.checkConfig(ctx, c.config)
		}
	}
	if name := cmp.Or(template.Annotations[podspec.ShardingConfig], template.Labels[podspec.ShardingConfig]); name != "" {
		c.fail(fmt.Sprintf("its pods wait for the ShardingConfig %q, and none selects them", name), "create it, with a selector that matches the template's labels")
	} else if held := c.heldLeases(ctx); len(held) > 0 {
		c.pass("no ShardingConfig selects it; one would need " + lockSetting(held[0]))
	}
	c.passOtherwise("no ShardingConfig selects it")
	return nil
}

// redirect says, before there is a config, that the workload's webhooks could not be passed on. Then the config's status does.
func (c *checker) redirect(ctx context.Context) error {
	if c.config != nil {
		return nil
	}
	pod := corev1.Pod{ObjectMeta: c.workload.Template.ObjectMeta, Spec: c.workload.Template.Spec}
	unrelayed, err := c.finder.Unrelayed(ctx, &v1alpha1.ShardingConfigSpec{Serving: &v1alpha1.Serving{}}, c.Namespace, pod)
	if len(unrelayed) > 0 {
		c.warn(unrelayed.EnvWarning(), "if you shard it, "+unrelayed.LabelAdvice())
	}
	return err
}

// heldLeases returns the Leases that any of the pods holds, in whatever namespace. Electors name a holder after its pod,
// and add a suffix: "_UUID" in controller-runtime, "-external-cert-manager-controller" in cert-manager.
func (c *checker) heldLeases(ctx context.Context) (held []election.Lock) {
	var leases coordinationv1.LeaseList
	if c.List(ctx, &leases) != nil && c.List(ctx, &leases, client.InNamespace(c.Namespace)) != nil {
		return nil
	}
	for _, lease := range leases.Items {
		if !ledger.IsMeshName(lease.Name) && slices.ContainsFunc(c.pods, func(pod corev1.Pod) bool {
			suffix, ok := strings.CutPrefix(ptr.Deref(lease.Spec.HolderIdentity, ""), pod.Name)
			return ok && (suffix == "" || !unicode.IsLetter(rune(suffix[0])) && !unicode.IsDigit(rune(suffix[0])))
		}) {
			held = append(held, election.Lock{Kind: election.Lease, Namespace: lease.Namespace, Name: lease.Name})
		}
	}
	return held
}

func lockSetting(lock election.Lock) string {
	return fmt.Sprintf("leaderElection: {type: Lease, name: %s, namespace: %s}", lock.Name, lock.Namespace)
}
