// Package certs issues the mesh's certificates. It depends on the standard library only, because the
// sidecar links it; the webhook's rotation is in the package rotation.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

// clockSkew backdates certificates, for verifiers whose clocks run behind.
const clockSkew = time.Hour

// CA is a P-256 certificate authority. It is safe for concurrent use.
type CA struct {
	pair tls.Certificate
}

// NewCA makes a CA that is valid from now for lifetime.
func NewCA(name string, now time.Time, lifetime time.Duration) (*CA, error) {
	pair, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("make the CA %q: %w", name, err)
	}
	return &CA{pair: *pair}, nil
}

// CertPEM is the CA's certificate, for trust bundles.
func (ca *CA) CertPEM() []byte { return encodeCert(ca.pair.Certificate[0]) }

// Issue makes a server certificate for DNS names and IP addresses. It lasts as long as the CA.
func (ca *CA) Issue(names ...string) (*tls.Certificate, error) {
	if len(names) == 0 {
		return nil, errors.New("a server certificate needs at least one name")
	}
	template := &x509.Certificate{
		// OpenSSL takes a leaf with its CA's subject for self-signed.
		Subject:               pkix.Name{CommonName: "ctrlmesh server"},
		NotBefore:             ca.pair.Leaf.NotBefore,
		NotAfter:              ca.pair.Leaf.NotAfter,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	pair, err := sign(template, &ca.pair)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %q: %w", names, err)
	}
	return pair, nil
}

// EncodePEM returns a certificate and its key as tls.X509KeyPair reads them.
func EncodePEM(pair *tls.Certificate) (cert, key []byte, err error) {
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, nil, fmt.Errorf("encode a private key: %w", err)
	}
	return encodeCert(pair.Certificate[0]), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// sign gives template a new key. Without an issuer it signs itself.
func sign(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
