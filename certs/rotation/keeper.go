// Package rotation keeps the webhook's serving certificate fresh and trusted by the apiserver.
//
// A rotation trusts the new CA, waits, serves the new certificate, waits, and drops the old CA. Every
// replica runs the same loop, and each step is a compare-and-swap on one Secret, so no leader is needed.
//
// No library does this without a gap. open-policy-agent/cert-controller replaces the CA bundle at once and serves from a mounted
// Secret, which the kubelet updates up to 100 s later (its issues 13 and 50). Meanwhile no meshed pod could start.
package rotation

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	// SecretName is the Secret, in the mesh's namespace, that holds the certificate.
	SecretName = "ctrlmesh-webhook"
	// ServiceName is the Service, in the mesh's namespace, that the certificate is for.
	ServiceName = "ctrlmesh-webhook"
)

const (
	idleInterval = time.Minute
	busyInterval = 500 * time.Millisecond
	syncTimeout  = 30 * time.Second
)

// Options configure a Keeper.
type Options struct {
	Namespace string
	// External leaves the Secret and the CA bundles to another tool, and only serves what it issues.
	External bool
	// Lifetime of a certificate, which is renewed with a third of it left. The default is a year.
	Lifetime time.Duration
	// Settle is the time that apiservers get to learn of a new CA. The default is 5 s.
	Settle time.Duration
	// Retire is the time that replicas get to stop serving an old certificate. The default is 1 min.
	Retire time.Duration
}

func (o Options) dnsName() string { return ServiceName + "." + o.Namespace + ".svc" }

// Keeper is one replica's part in rotation.
type Keeper struct {
	client  kubernetes.Interface
	options Options
	log     logr.Logger
	serving atomic.Pointer[tls.Certificate]

	// last is the latest usable state seen.
	last state
	// published is the bundle last seen in every webhook configuration, and since when.
	published      []byte
	publishedSince time.Time
}

// NewKeeper starts nothing.
func NewKeeper(client kubernetes.Interface, options Options, log logr.Logger) *Keeper {
	options.Lifetime = cmp.Or(options.Lifetime, 365*24*time.Hour)
	options.Settle = cmp.Or(options.Settle, 5*time.Second)
	options.Retire = cmp.Or(options.Retire, time.Minute)
	return &Keeper{client: client, options: options, log: log}
}

// Certificate is the one to serve now.
func (k *Keeper) Certificate() (*tls.Certificate, error) {
	if pair := k.serving.Load(); pair != nil {
		return pair, nil
	}
	return nil, fmt.Errorf("no certificate has been loaded from the Secret %s/%s yet", k.options.Namespace, SecretName)
}

// NeedLeaderElection tells controller-runtime that every replica runs a Keeper.
func (*Keeper) NeedLeaderElection() bool { return false }

// Start runs until ctx ends.
func (k *Keeper) Start(ctx context.Context) error {
	changed := k.watch(ctx)
	backoff := busyInterval
	for {
		wait := min(idleInterval, k.options.Lifetime/10)
		switch err := k.sync(ctx); {
		case ctx.Err() != nil:
			return nil
		case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
			wait = busyInterval // Another replica took the step.
		case err != nil:
			k.log.Error(err, "cannot keep the webhook's certificate; retrying")
			wait, backoff = backoff, min(2*backoff, 10*time.Second)
		default:
			backoff = busyInterval
			if len(k.last.next.ca) > 0 {
				wait = busyInterval
			} else if len(k.last.retired) > 0 {
				wait = min(wait, k.options.Retire/4)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(wait):
		}
	}
}

func (k *Keeper) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	secrets := k.client.CoreV1().Secrets(k.options.Namespace)
	if k.options.External {
		secret, err := secrets.Get(ctx, SecretName, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("read the certificate, which --external-certificates leaves to another tool: %w", err)
		}
		return k.serve(decode(secret).current)
	}

	// The configurations are read before the Secret. Their compare-and-swap then fails if another
	// replica has published a later bundle, so a slow replica cannot put an old one back.
	configurations, err := k.readConfigurations(ctx)
	if err != nil {
		return err
	}
	secret, err := secrets.Get(ctx, SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = k.recreate(ctx)
	}
	if err != nil {
		return fmt.Errorf("read or create the Secret %s: %w", SecretName, err)
	}

	s, now := decode(secret), time.Now()
	var published time.Duration
	if bytes.Equal(k.published, s.bundle()) && len(outdated(configurations, s.bundle())) == 0 {
		published = now.Sub(k.publishedSince)
	}
	if next := s.due(k.options, now, published); next != rest {
		if err := s.take(next, k.options, now); err != nil {
			return err
		}
		s.encode(secret)
		if _, err := secrets.Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("update the Secret %s: %w", SecretName, err)
		}
		k.log.Info("webhook certificate: " + string(next))
	}
	k.last = s
	return errors.Join(k.publish(ctx, configurations, s.bundle()), k.serve(s.current))
}

// recreate puts back the certificate that the apiserver still trusts, so that no request fails, and
// starts a rotation, since that is what deleting the Secret usually means.
func (k *Keeper) recreate(ctx context.Context) (*corev1.Secret, error) {
	s, now, next := k.last, time.Now(), stage
	if s.current.validAt(k.options.dnsName(), now) != nil {
		next = replace
	}
	if err := s.take(next, k.options, now); err != nil {
		return nil, err
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: SecretName}, Type: corev1.SecretTypeTLS}
	s.encode(secret)
	return k.client.CoreV1().Secrets(k.options.Namespace).Create(ctx, secret, metav1.CreateOptions{})
}

func (k *Keeper) serve(id identity) error {
	pair, err := tls.X509KeyPair(id.cert, id.key)
	if err != nil {
		return fmt.Errorf("load the certificate in the Secret %s: %w", SecretName, err)
	}
	k.serving.Store(&pair)
	return nil
}
