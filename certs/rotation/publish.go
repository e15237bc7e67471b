package rotation

import (
	"bytes"
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// The webhook configurations that must trust the certificate.
const (
	injectConfiguration   = "ctrlmesh-inject"
	slotsConfiguration    = "ctrlmesh-slots"
	validateConfiguration = "ctrlmesh-validate"
)

// configuration is a mutating or validating webhook configuration, as it was read.
type configuration struct {
	name    string
	clients []*admissionv1.WebhookClientConfig
	update  func(context.Context) error
}

// readConfigurations skips those that do not exist: they may be applied after the Deployment.
func (k *Keeper) readConfigurations(ctx context.Context) ([]configuration, error) {
	var found []configuration
	for name, read := range map[string]func(context.Context, string) (configuration, error){
		injectConfiguration:   k.readMutating,
		slotsConfiguration:    k.readMutating,
		validateConfiguration: k.readValidating,
	} {
		c, err := read(ctx, name)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read the webhook configuration %s: %w", name, err)
		}
		found = append(found, c)
	}
	return found, nil
}

func (k *Keeper) readMutating(ctx context.Context, name string) (configuration, error) {
	api := k.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	object, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return configuration{}, err
	}
	c := configuration{name: name, update: func(ctx context.Context) error {
		_, err := api.Update(ctx, object, metav1.UpdateOptions{})
		return err
	}}
	for i := range object.Webhooks {
		c.clients = append(c.clients, &object.Webhooks[i].ClientConfig)
	}
	return c, nil
}

func (k *Keeper) readValidating(ctx context.Context, name string) (configuration, error) {
	api := k.client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	object, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return configuration{}, err
	}
	c := configuration{name: name, update: func(ctx context.Context) error {
		_, err := api.Update(ctx, object, metav1.UpdateOptions{})
		return err
	}}
	for i := range object.Webhooks {
		c.clients = append(c.clients, &object.Webhooks[i].ClientConfig)
	}
	return c, nil
}

func (c configuration) trustsOnly(bundle []byte) bool {
	for _, client := range c.clients {
		if !bytes.Equal(client.CABundle, bundle) {
			return false
		}
	}
	return true
}

func trustOnly(configurations []configuration, bundle []byte) bool {
	for _, c := range configurations {
		if !c.trustsOnly(bundle) {
			return false
		}
	}
	return true
}

func (k *Keeper) publish(ctx context.Context, configurations []configuration, bundle []byte) error {
	for _, c := range configurations {
		if c.trustsOnly(bundle) {
			continue
		}
		k.published = nil
		for _, client := range c.clients {
			client.CABundle = bundle
		}
		if err := c.update(ctx); err != nil {
			return fmt.Errorf("set the CA bundle of the webhook configuration %s: %w", c.name, err)
		}
	}
	if !bytes.Equal(k.published, bundle) {
		k.published, k.publishedSince = bundle, time.Now()
	}
	return nil
}

// watch signals changes to the objects that sync reads. It asks for each by name, as RBAC demands.
func (k *Keeper) watch(ctx context.Context) <-chan struct{} {
	changed := make(chan struct{}, 1)
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	follow := func(api cache.Getter, resource, namespace, name string, kind runtime.Object) {
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(api, resource, namespace, fields.OneTermEqualSelector("metadata.name", name)),
			ObjectType:    kind,
			Handler:       cache.ResourceEventHandlerFuncs{AddFunc: signal, DeleteFunc: signal, UpdateFunc: func(_, object any) { signal(object) }},
		})
		go informer.RunWithContext(ctx)
	}
	follow(k.client.CoreV1().RESTClient(), "secrets", k.options.Namespace, SecretName, &corev1.Secret{})
	if !k.options.External {
		api := k.client.AdmissionregistrationV1().RESTClient()
		follow(api, "mutatingwebhookconfigurations", "", injectConfiguration, &admissionv1.MutatingWebhookConfiguration{})
		follow(api, "mutatingwebhookconfigurations", "", slotsConfiguration, &admissionv1.MutatingWebhookConfiguration{})
		follow(api, "validatingwebhookconfigurations", "", validateConfiguration, &admissionv1.ValidatingWebhookConfiguration{})
	}
	return changed
}
