package rotation

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// configuration is a webhook configuration that must trust the certificate.
type configuration struct {
	name, resource string
	object         client.Object
}

// configurations returns them all, yet to be read.
func configurations() []configuration {
	return []configuration{
		{webhooks.InjectConfiguration, "mutatingwebhookconfigurations", &admissionv1.MutatingWebhookConfiguration{}},
		{webhooks.SlotsConfiguration, "mutatingwebhookconfigurations", &admissionv1.MutatingWebhookConfiguration{}},
		{webhooks.ValidateConfiguration, "validatingwebhookconfigurations", &admissionv1.ValidatingWebhookConfiguration{}},
	}
}

// readConfigurations leaves those empty that do not exist: they may be applied after the Deployment.
func (k *Keeper) readConfigurations(ctx context.Context) ([]configuration, error) {
	all := configurations()
	for _, c := range all {
		err := k.client.AdmissionregistrationV1().RESTClient().Get().Resource(c.resource).Name(c.name).Do(ctx).Into(c.object)
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("read the webhook configuration %s: %w", c.name, err)
		}
	}
	return all, nil
}

// bundles points to each webhook's CA bundle.
func (c configuration) bundles() (bundles []*[]byte) {
	switch object := c.object.(type) {
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range object.Webhooks {
			bundles = append(bundles, &object.Webhooks[i].ClientConfig.CABundle)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range object.Webhooks {
			bundles = append(bundles, &object.Webhooks[i].ClientConfig.CABundle)
		}
	}
	return bundles
}

// outdated returns the configurations that trust anything other than a bundle.
func outdated(all []configuration, bundle []byte) []configuration {
	return slices.DeleteFunc(slices.Clone(all), func(c configuration) bool {
		return !slices.ContainsFunc(c.bundles(), func(trusted *[]byte) bool { return !bytes.Equal(*trusted, bundle) })
	})
}

func (k *Keeper) publish(ctx context.Context, all []configuration, bundle []byte) error {
	for _, c := range outdated(all, bundle) {
		k.published = nil
		for _, trusted := range c.bundles() {
			*trusted = bundle
		}
		if err := k.client.AdmissionregistrationV1().RESTClient().Put().Resource(c.resource).Name(c.name).Body(c.object).Do(ctx).Error(); err != nil {
			return fmt.Errorf("set the CA bundle of the webhook configuration %s: %w", c.name, err)
		}
	}
	if !bytes.Equal(k.published, bundle) {
		k.published, k.publishedSince = bundle, time.Now()
	}
	return nil
}

// watch signals changes to the objects that sync reads.
func (k *Keeper) watch(ctx context.Context) wakeup.Signal {
	changed := wakeup.NewSignal()
	go webhooks.Follow(ctx, k.client.CoreV1().RESTClient(), "secrets", client.ObjectKey{Namespace: k.options.Namespace, Name: SecretName}, &corev1.Secret{}, changed)
	if !k.options.External {
		for _, c := range configurations() {
			go webhooks.Follow(ctx, k.client.AdmissionregistrationV1().RESTClient(), c.resource, client.ObjectKey{Name: c.name}, c.object, changed)
		}
	}
	return changed
}
