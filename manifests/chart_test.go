package manifests_test

import (
	"bytes"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"ctrlmesh.dev/ctrlmesh/internal/repo"
	"ctrlmesh.dev/ctrlmesh/manifests"
)

func render(t *testing.T, args ...string) ([]byte, error) {
	t.Helper()
	helm, err := repo.Tool("helm")
	require.NoError(t, err)
	output, err := exec.CommandContext(t.Context(), helm, append([]string{"template", "ctrlmesh", "../charts/ctrlmesh", "--kube-version=1.30.0"}, args...)...).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, errors.New(string(failure.Stderr))
	}
	return output, err
}

// objects reads a manifest into a map by kind and name.
func objects(t *testing.T, manifest []byte) map[string]*unstructured.Unstructured {
	t.Helper()
	found := map[string]*unstructured.Unstructured{}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return found
		}
		require.NoError(t, err)
		if object.Object != nil {
			found[object.GetKind()+"/"+object.GetName()] = object
		}
	}
}

func TestChartMatchesTheKustomizeBase(t *testing.T) {
	rendered, err := render(t, "--namespace=ctrlmesh-system")
	require.NoError(t, err)
	chart, base := objects(t, rendered), objects(t, manifests.Install)
	delete(base, "Namespace/ctrlmesh-system") // Helm makes it, with --create-namespace.
	require.Contains(t, base, "Deployment/ctrlmesh-manager")
	require.Len(t, chart, len(base))
	for name, want := range base {
		require.Contains(t, chart, name)
		unstructured.RemoveNestedField(chart[name].Object, "metadata", "annotations", "helm.sh/resource-policy")
		require.Equal(t, want, chart[name], name)
	}
}

func TestChartValues(t *testing.T) {
	rendered, err := render(t, "--namespace=123", "--set=certManager.enabled=true,crds.install=false,images.proxy=registry.example/proxy:1",
		`--set-json=backfill.rules=[{"apiGroups": ["example.com"], "resources": ["widgets"]}]`)
	require.NoError(t, err)
	require.False(t, strings.Contains(string(rendered), "ctrlmesh-system"))
	require.False(t, strings.Contains(string(rendered), "CustomResourceDefinition"))
	require.False(t, strings.Contains(string(rendered), `"*"`))

	chart := objects(t, rendered)
	require.Equal(t, "123", chart["ServiceAccount/ctrlmesh-manager"].GetNamespace())
	deployment, err := chart["Deployment/ctrlmesh-manager"].MarshalJSON()
	require.NoError(t, err)
	require.Contains(t, string(deployment), `"--proxy-image=registry.example/proxy:1","--external-certificates"`)
	names, _, err := unstructured.NestedStringSlice(chart["Certificate/ctrlmesh-webhook"].Object, "spec", "dnsNames")
	require.NoError(t, err)
	require.Equal(t, []string{"ctrlmesh-webhook.123.svc"}, names)
	for _, name := range []string{"MutatingWebhookConfiguration/ctrlmesh-inject", "MutatingWebhookConfiguration/ctrlmesh-slots", "ValidatingWebhookConfiguration/ctrlmesh-validate"} {
		require.Equal(t, "123/ctrlmesh-webhook", chart[name].GetAnnotations()["cert-manager.io/inject-ca-from"])
	}

	_, err = render(t, "--set=certmanager.enabled=true")
	require.ErrorContains(t, err, "certmanager")
}
