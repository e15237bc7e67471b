package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

// oldestKubelet is the first that runs native sidecars by default.
var oldestKubelet = version.MajorMinor(1, 29)

func (c *checker) kubernetes(context.Context) error {
	if release, err := c.SupportedKubernetes(); err != nil {
		c.fail(err.Error(), "choose another cluster with --kubeconfig or --context, or upgrade this one")
	} else {
		c.pass("the apiserver runs " + release)
	}
	return nil
}

func (c *checker) nodes(ctx context.Context) error {
	nodes, err := c.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var old []string
	for _, node := range nodes.Items {
		if v, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && v.LessThan(oldestKubelet) {
			old = append(old, node.Name)
		}
	}
	if len(old) > 0 {
		c.fail(session.Listed("too old for native sidecars", old), fmt.Sprintf("upgrade their kubelets to %s or later", oldestKubelet))
	}
	c.passOtherwise(fmt.Sprintf("%d of %[1]d can run native sidecars", len(nodes.Items)))
	return nil
}

func (c *checker) network(ctx context.Context) error {
	agents, err := c.ListMetadata(ctx, appsv1.SchemeGroupVersion.WithKind("DaemonSet"), client.MatchingLabels{"k8s-app": "cilium"})
	if err == nil && len(agents.Items) > 0 {
		c.warn("Cilium runs here, and its socket load balancing bypasses iptables in pods",
			"if meshed pods fail in ctrlmesh-init, annotate their template with ctrlmesh.dev/redirect: env")
	}
	return err
}

func (c *checker) installation(ctx context.Context) error {
	objects, err := session.Manifest(session.Images{})
	var missing []string
	for _, object := range objects {
		// The mesh works without the backfill's role, and with one replica it has no use for a disruption budget.
		if object.GetKind() == "Namespace" || object.GetKind() == "PodDisruptionBudget" || object.GetName() == session.BackfillRoleName {
			continue
		}
		if err := c.Get(ctx, client.ObjectKey{Namespace: c.manager.Namespace, Name: object.GetName()}, object); apierrors.IsNotFound(err) {
			missing = append(missing, object.GetKind()+" "+object.GetName())
		} else if err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		c.fail(session.Listed("missing", missing), "install the mesh again")
	}
	c.passOtherwise("the CRDs, roles and webhook configurations are there")
	return err
}

func (c *checker) webhook(ctx context.Context) error {
	switch err := c.ProbeWebhook(ctx, c.manager.Namespace); {
	case err == nil:
		c.pass("the apiserver admitted a dry run")
	case !strings.Contains(err.Error(), "failed calling webhook"):
		return err
	case strings.Contains(err.Error(), "x509"):
		c.fail(err.Error(), "ctrlmesh certs rotate, or renew the certificate with the tool that issues it")
	default:
		c.fail(err.Error(), "have a manager pod run, and let the control plane reach its port 9443")
	}
	return nil
}

func (c *checker) permissions(ctx context.Context) error {
	objects, err := session.Manifest(session.Images{})
	var denied []string
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind()) // It is right for the kinds in the manifest.
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: "create", Group: resource.Group, Resource: resource.Resource, Namespace: object.GetNamespace(),
		}
		if err := c.Create(ctx, review); err != nil {
			return err
		}
		if !review.Status.Allowed && !slices.Contains(denied, resource.Resource) {
			denied = append(denied, resource.Resource)
		}
	}
	if len(denied) > 0 {
		c.fail(session.Listed("you may not create", denied), "have a cluster administrator install the mesh")
	}
	c.passOtherwise("you may create the mesh's objects")
	return err
}
