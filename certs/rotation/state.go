package rotation

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/certs"
)

const (
	requestedAnnotation = "ctrlmesh.dev/rotate"
	stagedAnnotation    = "ctrlmesh.dev/rotating"
	servedAnnotation    = "ctrlmesh.dev/rotated"
	managedByLabel      = "app.kubernetes.io/managed-by"
	managedByValue      = "ctrlmesh"
)

// identity is a serving certificate with a CA of its own. The CA's key is dropped after its one
// signature, so nothing stored can make another certificate that the apiserver trusts.
type identity struct {
	ca, cert, key []byte
}

func newIdentity(dnsName string, now time.Time, lifetime time.Duration) (identity, error) {
	ca, err := certs.NewCA("ctrlmesh webhook CA "+now.UTC().Format(time.RFC3339Nano), now, lifetime)
	if err != nil {
		return identity{}, err
	}
	pair, err := ca.Issue(dnsName)
	if err != nil {
		return identity{}, err
	}
	cert, key, err := certs.EncodePEM(pair)
	return identity{ca: ca.CertPEM(), cert: cert, key: key}, err
}

// validAt says whether an apiserver that trusts the CA would accept the certificate at that time.
func (id identity) validAt(dnsName string, at time.Time) error {
	pair, err := tls.X509KeyPair(id.cert, id.key)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(id.ca) {
		return errors.New("ca.crt holds no certificate")
	}
	_, err = pair.Leaf.Verify(x509.VerifyOptions{DNSName: dnsName, Roots: roots, CurrentTime: at})
	return err
}

// state is the content of the Secret.
type state struct {
	current identity
	// next is trusted already, and served once every apiserver has had time to learn that.
	next identity
	// retired are earlier CAs, trusted until every replica has had time to stop serving them.
	retired []byte
	// requested is the latest request; staged and served are those that next and current answer.
	requested, staged, served string
}

func (s *state) fields() map[string]*[]byte {
	return map[string]*[]byte{
		"ca.crt": &s.current.ca, corev1.TLSCertKey: &s.current.cert, corev1.TLSPrivateKeyKey: &s.current.key,
		"next-ca.crt": &s.next.ca, "next.crt": &s.next.cert, "next.key": &s.next.key,
		"retired-ca.crt": &s.retired,
	}
}

func decode(secret *corev1.Secret) state {
	s := state{
		requested: secret.Annotations[requestedAnnotation],
		staged:    secret.Annotations[stagedAnnotation],
		served:    secret.Annotations[servedAnnotation],
	}
	for key, field := range s.fields() {
		*field = secret.Data[key]
	}
	return s
}

func (s *state) encode(secret *corev1.Secret) {
	secret.Data = map[string][]byte{}
	for key, field := range s.fields() {
		if len(*field) > 0 {
			secret.Data[key] = *field
		}
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, managedByLabel, managedByValue)
	for key, value := range map[string]string{requestedAnnotation: s.requested, stagedAnnotation: s.staged, servedAnnotation: s.served} {
		delete(secret.Annotations, key)
		if value != "" {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
		}
	}
}

// bundle is what the apiserver must trust.
func (s *state) bundle() []byte {
	return bytes.Join([][]byte{s.current.ca, s.next.ca, s.retired}, nil)
}

// step is one change of the state. Its value is what the log says of it.
type step string

const (
	rest    step = ""
	replace step = "replaced a missing, expired or unusable certificate"
	stage   step = "made a new CA, and trusts it beside the old one"
	promote step = "switched to the new certificate"
	prune   step = "stopped trusting earlier CAs"
)

// due picks the next step. published is for how long the state's bundle has been in place.
func (s *state) due(o Options, now time.Time, published time.Duration) step {
	name := o.dnsName()
	switch {
	case s.current.validAt(name, now) != nil:
		return replace
	case s.next.validAt(name, now) == nil:
		if published >= o.Settle {
			return promote
		}
	case s.requested != s.served, s.current.validAt(name, now.Add(o.Lifetime/3)) != nil:
		return stage
	case len(s.retired) > 0 && published >= o.Retire:
		return prune
	}
	return rest
}

func (s *state) take(next step, o Options, now time.Time) (err error) {
	switch next {
	case replace:
		*s = state{requested: s.requested, served: s.requested}
		s.current, err = newIdentity(o.dnsName(), now, o.Lifetime)
	case stage:
		s.staged = s.requested
		s.next, err = newIdentity(o.dnsName(), now, o.Lifetime)
	case promote:
		*s = state{current: s.next, retired: slices.Concat(s.current.ca, s.retired), requested: s.requested, served: s.staged}
	case prune:
		s.retired = nil
	case rest:
	}
	return err
}
