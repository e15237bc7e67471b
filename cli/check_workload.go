package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
)

func (c *cluster) checkWorkload(ctx context.Context, w workload) []finding {
	findings := append(checkTemplate(w), checkOwner(w)...)
	if !w.template.Spec.HostNetwork {
		findings = append(findings, c.checkAdmission(ctx, w)...)
	}
	var all corev1.PodList
	if err := c.List(ctx, &all, client.InNamespace(c.namespace)); err != nil {
		return append(findings, unchecked("pods", err))
	}
	pods := slices.DeleteFunc(all.Items, func(pod corev1.Pod) bool { return !w.owns(&pod) || pod.DeletionTimestamp != nil })
	selectsWorkload := func(selector *metav1.LabelSelector) bool {
		return selects(selector, w.template.Labels) ||
			slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return selects(selector, pod.Labels) })
	}
	return slices.Concat(findings, c.checkPods(ctx, w, pods), c.checkSharding(ctx, w, pods), c.checkTraffic(ctx, c.namespace, selectsWorkload))
}

// checkTemplate finds what can be seen without the mesh.
func checkTemplate(w workload) (findings []finding) {
	const check = "template"
	if _, _, err := settings.Read(&w.template.ObjectMeta); err != nil {
		findings = append(findings, finding{check, failed, err.Error(), ""})
	}
	if w.template.Spec.HostNetwork {
		findings = append(findings, finding{check, failed, "hostNetwork is on, and a redirect there would affect the whole node", "switch hostNetwork off"})
	}
	for _, container := range w.template.Spec.Containers {
		flag := slices.ContainsFunc(slices.Concat(container.Command, container.Args), func(arg string) bool {
			return strings.HasPrefix(arg, "-") && strings.HasPrefix(strings.TrimLeft(arg, "-"), "kubeconfig") && !strings.HasSuffix(arg, "=")
		})
		if flag || slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "KUBECONFIG" }) {
			findings = append(findings, finding{check, warned,
				fmt.Sprintf("the container %s names a kubeconfig; the sidecar cannot serve one that has its own CA or a client certificate", container.Name),
				"let the operator use its in-cluster configuration"})
		}
	}
	if len(findings) == 0 {
		return []finding{{check, passed, w.String() + " uses the pod network and names no kubeconfig", ""}}
	}
	return findings
}

// checkOwner finds a workload whose edits something else will undo.
func checkOwner(w workload) []finding {
	owner, where := w.owner()
	_, enrolled := w.object.GetAnnotations()[podspec.Enrolled]
	switch {
	case owner == "":
		return nil
	case enrolled:
		return []finding{{"owner", failed, fmt.Sprintf("%s owns %s, and will undo the manager's edit of its pod template", owner, w), where}}
	}
	return []finding{{"owner", warned, fmt.Sprintf("%s owns %s, and undoes changes to its annotations, replicas and strategy", owner, w), where}}
}

// warnings collects what the apiserver and its webhooks warn of.
type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

// checkAdmission asks for a meshed pod in a dry run, so the verdict is the webhook's own, and that of every policy.
func (c *cluster) checkAdmission(ctx context.Context, w workload) []finding {
	const check = "admission"
	template := w.template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.GenerateName = "", "ctrlmesh-check-"
	if !metav1.HasLabel(pod.ObjectMeta, podspec.Inject) && !metav1.HasAnnotation(pod.ObjectMeta, podspec.Inject) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podspec.Inject, "true")
	}
	for _, claim := range w.claims {
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name})
	}
	var heard warnings
	config := rest.CopyConfig(c.config)
	config.WarningHandler = &heard
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return []finding{unchecked(check, err)}
	}
	pod, err = clientset.CoreV1().Pods(c.namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	var findings []finding
	switch {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `cannot create resource "pods"`):
		return []finding{unchecked(check, err)}
	case err != nil:
		findings = []finding{{check, failed, "a meshed pod would be refused: " + err.Error(), ""}}
	case pod.Labels[podspec.MeshedLabel] == "":
		findings = []finding{{check, warned, "a new pod would not get the sidecar", "install the mesh, and see that the template does not switch " + podspec.Inject + " off"}}
	case slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == podspec.InitContainer }):
		findings = []finding{{check, passed, "a meshed pod is admitted, and redirected by iptables", ""}}
	default:
		findings = []finding{{check, passed, "a meshed pod is admitted, and redirected by environment variables", ""}}
	}
	for _, warning := range heard {
		// The sidecar's egress variables are defined twice on purpose, which the apiserver warns of.
		if !strings.Contains(warning, podspec.EnvOwnPrefix) {
			findings = append(findings, finding{check, warned, warning, ""})
		}
	}
	return findings
}

func (c *cluster) checkPods(ctx context.Context, w workload, pods []corev1.Pod) []finding {
	const check = "pods"
	if !w.marked() {
		fix := "annotate its pod template with " + podspec.Inject + `: "true"`
		if _, where := w.owner(); where != "" {
			fix = where
		} else if w.kind == "Deployment" || w.kind == "StatefulSet" {
			fix = fmt.Sprintf("kubectl -n %s annotate %s %s %s=true", c.namespace, strings.ToLower(w.kind), w.object.GetName(), podspec.Inject)
		}
		return []finding{{check, warned, w.String() + " is not meshed", fix}}
	}
	reports, err := c.describePods(ctx, c.namespace, pods)
	if err != nil {
		return []finding{unchecked(check, err)}
	}
	var findings []finding
	for i, r := range reports {
		switch {
		case pods[i].Labels[podspec.MeshedLabel] == "":
			findings = append(findings, finding{check, warned, r.Name + " has no sidecar yet", "let the workload replace it, or delete it"})
		case r.Problem == ledger.SilenceProblem && !meshpod.MayBypass(&pods[i]):
			findings = append(findings, finding{check, warned, r.Name + " runs and has sent nothing through its sidecar",
				"nothing, if it has had no need of the apiserver; otherwise have it use the in-cluster configuration"})
		case r.Problem != "":
			findings = append(findings, finding{check, failed, r.Name + ": " + r.Problem, ""})
		case r.outdated:
			findings = append(findings, finding{check, warned, r.Name + " has a sidecar of an earlier release, which lacks the latest safeguards", "replace the pod"})
		case r.Role == roleWaiting:
			findings = append(findings, finding{check, warned, r.Name + " waits for its rules or a shard", "ctrlmesh status -n " + c.namespace})
		}
	}
	if len(findings) == 0 {
		return []finding{{check, passed, fmt.Sprintf("%d are meshed, and none reports a problem", len(pods)), ""}}
	}
	return findings
}

func (c *cluster) checkSharding(ctx context.Context, w workload, pods []corev1.Pod) []finding {
	const check = "sharding"
	configs, err := c.configs(ctx, c.namespace)
	if !absent(err) {
		return []finding{unchecked(check, err)}
	}
	i := slices.IndexFunc(configs, func(config v1alpha1.ShardingConfig) bool { return selects(&config.Spec.Selector, w.template.Labels) })
	if i < 0 {
		for _, keys := range []map[string]string{w.template.Annotations, w.template.Labels} {
			if name := keys[podspec.ShardingConfig]; name != "" {
				return []finding{{check, failed, fmt.Sprintf("its pods wait for the ShardingConfig %q, and none selects them", name), "create it, with a selector that matches the template's labels"}}
			}
		}
		return []finding{{check, passed, "no ShardingConfig selects it" + c.lockHint(ctx, pods), ""}}
	}
	return c.checkConfig(ctx, &configs[i])
}

// heldLeases returns the Leases that any of the pods holds, in whatever namespace. Electors name a holder after its pod,
// and add a suffix: "_UUID" in controller-runtime, "-external-cert-manager-controller" in cert-manager.
func (c *cluster) heldLeases(ctx context.Context, pods []corev1.Pod) []coordinationv1.Lease {
	var leases coordinationv1.LeaseList
	if c.List(ctx, &leases) != nil && c.List(ctx, &leases, client.InNamespace(c.namespace)) != nil {
		return nil
	}
	return slices.DeleteFunc(leases.Items, func(lease coordinationv1.Lease) bool {
		return ledger.IsMeshName(lease.Name) || !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			suffix, ok := strings.CutPrefix(ptr.Deref(lease.Spec.HolderIdentity, ""), pod.Name)
			return ok && (suffix == "" || !unicode.IsLetter(rune(suffix[0])) && !unicode.IsDigit(rune(suffix[0])))
		})
	})
}

// lockHint names the Lease that one of the pods holds, for the ShardingConfig that the user is about to write.
func (c *cluster) lockHint(ctx context.Context, pods []corev1.Pod) string {
	held := c.heldLeases(ctx, pods)
	if len(held) == 0 {
		return ""
	}
	return "; one would need " + lockSetting(&held[0])
}

func lockSetting(lease *coordinationv1.Lease) string {
	return fmt.Sprintf("leaderElection: {type: Lease, name: %s, namespace: %s}", lease.Name, lease.Namespace)
}
