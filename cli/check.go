package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	oldestKubernetes = version.MajorMinor(1, 30)
	// oldestKubelet is the first that runs native sidecars by default.
	oldestKubelet = version.MajorMinor(1, 29)
)

type result string

const (
	passed result = "ok"
	warned result = "warning"
	failed result = "FAILED"
)

type finding struct {
	Check   string `json:"check"`
	Result  result `json:"result"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// unchecked reports a check that could not be made, as by a user with few permissions.
func unchecked(check string, err error) finding {
	return finding{check, warned, "not checked: " + err.Error(), ""}
}

type checkReport struct {
	Findings []finding `json:"findings"`
}

func (r checkReport) text(p *page) {
	for _, f := range r.Findings {
		p.row(string(f.Result), f.Check, f.Message)
		if f.Fix != "" {
			p.row(" ", " ", "Fix: "+f.Fix)
		}
	}
}

func (a *app) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use: "check [KIND/NAME]", Short: "Say whether this cluster, and a workload, are fit for the mesh, and what to fix",
		Example: "  ctrlmesh check\n  ctrlmesh check -n widget-system deployment/widget-operator",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: a.complete(appsv1.SchemeGroupVersion.WithKind("Deployment")),
		RunE: a.connected(func(ctx context.Context, c *cluster, args []string) error {
			r := checkReport{[]finding{c.checkVersion()}}
			if r.Findings[0].Result == passed {
				r.Findings = slices.Concat(r.Findings, c.checkNodes(ctx), c.checkMesh(ctx))
				if len(args) == 0 {
					r.Findings = append(r.Findings, c.checkOperators(ctx, c.scope(!c.explicit))...)
				}
				for _, arg := range args {
					w, err := c.workload(ctx, arg)
					if err != nil {
						return err
					}
					r.Findings = append(r.Findings, c.checkWorkload(ctx, w)...)
				}
			}
			if err := a.print(r); err != nil {
				return err
			}
			if n := len(slices.DeleteFunc(slices.Clone(r.Findings), func(f finding) bool { return f.Result != failed })); n > 0 {
				return fmt.Errorf("%d of %d checks failed", n, len(r.Findings))
			}
			return nil
		}),
	}
}

func (c *cluster) checkVersion() finding {
	const check = "kubernetes"
	info, err := c.clientset.Discovery().ServerVersion()
	if err != nil {
		return finding{check, failed, "cannot reach the cluster: " + err.Error(), "choose a cluster with --kubeconfig or --context"}
	}
	if v, err := version.ParseGeneric(info.GitVersion); err != nil || v.LessThan(oldestKubernetes) {
		return finding{check, failed, fmt.Sprintf("the cluster runs Kubernetes %s, and the mesh needs %s or later", info.GitVersion, oldestKubernetes), "upgrade the cluster"}
	}
	return finding{check, passed, "the apiserver runs " + info.GitVersion, ""}
}

func (c *cluster) checkNodes(ctx context.Context) []finding {
	const check = "nodes"
	nodes, err := c.clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return []finding{unchecked(check, err)}
	}
	var old []string
	for _, node := range nodes.Items {
		if v, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && v.LessThan(oldestKubelet) {
			old = append(old, node.Name)
		}
	}
	findings := []finding{{check, passed, fmt.Sprintf("%d of %[1]d can run native sidecars", len(nodes.Items)), ""}}
	if len(old) > 0 {
		findings[0] = finding{check, failed, listed("too old for native sidecars", old), fmt.Sprintf("upgrade their kubelets to %s or later", oldestKubelet)}
	}
	agents, err := c.listMetadata(ctx, appsv1.SchemeGroupVersion.WithKind("DaemonSet"), client.MatchingLabels{"k8s-app": "cilium"})
	if err == nil && len(agents.Items) > 0 {
		findings = append(findings, finding{"network", warned, "Cilium runs here, and its socket load balancing bypasses iptables in pods",
			"if meshed pods fail in ctrlmesh-init, annotate their template with ctrlmesh.dev/redirect: env"})
	}
	return findings
}

func (c *cluster) checkMesh(ctx context.Context) []finding {
	const check = "manager"
	manager, err := c.manager(ctx)
	if err != nil {
		return []finding{unchecked(check, err)}
	}
	if manager == nil {
		return []finding{{check, warned, "the mesh is not installed", "ctrlmesh install"}, c.checkPermissions(ctx)}
	}
	running := finding{check, passed, fmt.Sprintf("%d pods of %s are available", manager.Status.AvailableReplicas, imagesOf(manager).Manager), ""}
	if trouble, err := c.managerTrouble(ctx, manager); err != nil {
		running = unchecked(check, err)
	} else if trouble != "" {
		running = finding{check, warned, trouble, fmt.Sprintf("kubectl -n %s describe pods", manager.Namespace)}
		if manager.Status.AvailableReplicas == 0 {
			running.Result = failed
		}
	}
	return slices.Concat([]finding{running}, c.checkProgress(ctx, manager), []finding{c.checkObjects(ctx, manager.Namespace), c.checkWebhook(ctx, manager.Namespace)},
		c.checkWebhookDeadlock(ctx, manager))
}

func (c *cluster) checkObjects(ctx context.Context, namespace string) finding {
	const check = "installation"
	objects, err := manifest(images{})
	if err != nil {
		return unchecked(check, err)
	}
	var missing []string
	for _, object := range objects {
		// The mesh works without the backfill's role, and with one replica it has no use for a disruption budget.
		if object.GetKind() == "Namespace" || object.GetKind() == "PodDisruptionBudget" || object.GetName() == backfillRoleName {
			continue
		}
		if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: object.GetName()}, object); apierrors.IsNotFound(err) {
			missing = append(missing, object.GetKind()+" "+object.GetName())
		} else if err != nil {
			return unchecked(check, err)
		}
	}
	if len(missing) > 0 {
		return finding{check, failed, listed("missing", missing), "install the mesh again"}
	}
	return finding{check, passed, "the CRDs, roles and webhook configurations are there", ""}
}

func (c *cluster) checkWebhook(ctx context.Context, namespace string) finding {
	const check = "webhook"
	switch err := c.probeWebhook(ctx, namespace); {
	case err == nil:
		return finding{check, passed, "the apiserver admitted a dry run", ""}
	case !strings.Contains(err.Error(), "failed calling webhook"):
		return unchecked(check, err)
	case strings.Contains(err.Error(), "x509"):
		return finding{check, failed, err.Error(), "ctrlmesh certs rotate, or renew the certificate with the tool that issues it"}
	default:
		return finding{check, failed, err.Error(), "have a manager pod run, and let the control plane reach its port 9443"}
	}
}

func (c *cluster) checkPermissions(ctx context.Context) finding {
	const check = "permissions"
	objects, err := manifest(images{})
	if err != nil {
		return unchecked(check, err)
	}
	var denied []string
	for _, object := range objects {
		mapping, err := c.RESTMapper().RESTMapping(object.GroupVersionKind().GroupKind())
		if err != nil {
			return unchecked(check, err)
		}
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: mapping.Resource.Group, Resource: mapping.Resource.Resource, Namespace: object.GetNamespace(),
		}}}
		if err := c.Create(ctx, review); err != nil {
			return unchecked(check, err)
		}
		if !review.Status.Allowed && !slices.Contains(denied, mapping.Resource.Resource) {
			denied = append(denied, mapping.Resource.Resource)
		}
	}
	if len(denied) > 0 {
		return finding{check, failed, listed("you may not create", denied), "have a cluster administrator install the mesh"}
	}
	return finding{check, passed, "you may create the mesh's objects", ""}
}
