package rotation

import (
	"context"
	"crypto/rand"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// Request asks the mesh in namespace for a new CA and certificate. Done takes the token.
func Request(ctx context.Context, client kubernetes.Interface, namespace string) (token string, err error) {
	secrets := client.CoreV1().Secrets(namespace)
	secret, err := secrets.Get(ctx, SecretName, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read the webhook's certificate; is the mesh installed in %s? %w", namespace, err)
	}
	if secret.Labels[managedByLabel] != managedByValue {
		return "", fmt.Errorf("the Secret %s/%s is not the mesh's own: renew it with the tool that issues it, such as `cmctl renew`", namespace, SecretName)
	}
	token = rand.Text()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, requestedAnnotation, token)
	if _, err := secrets.Patch(ctx, SecretName, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return "", fmt.Errorf("ask for a rotation: %w", err)
	}
	return token, nil
}

// Done says whether a certificate made after that request is now in use.
func Done(ctx context.Context, client kubernetes.Interface, namespace, token string) (bool, error) {
	secret, err := client.CoreV1().Secrets(namespace).Get(ctx, SecretName, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("read the webhook's certificate: %w", err)
	}
	s := decode(secret)
	return s.served == token || s.served == s.requested, nil
}
