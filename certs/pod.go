package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// podLifetime outlasts any pod. Clients read their trust anchors once, so the pod CA cannot be
// renewed under them; its key dies with the pod's memory instead.
const podLifetime = 100 * 365 * 24 * time.Hour

// LoadPodCA returns the CA in dir, and makes it on first use. A restarted sidecar thus keeps the CA
// that the pod's clients already trust.
func LoadPodCA(dir string) (*CA, error) {
	path := filepath.Join(dir, "ca.pem")
	stored, err := os.ReadFile(path)
	if err == nil {
		pair, err := tls.X509KeyPair(stored, stored)
		if err != nil {
			return nil, fmt.Errorf("the pod CA in %s is damaged; delete the pod to get a new one: %w", path, err)
		}
		return &CA{pair: pair}, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the pod CA: %w", err)
	}
	ca, err := NewCA("ctrlmesh pod CA", time.Now(), podLifetime)
	if err != nil {
		return nil, err
	}
	cert, key, err := EncodePEM(&ca.pair)
	if err != nil {
		return nil, err
	}
	if err := replaceFile(path, slices.Concat(cert, key), 0o600); err != nil {
		return nil, fmt.Errorf("store the pod CA: %w", err)
	}
	return ca, nil
}

// Trust describes the folder that the pod's own containers see as their service-account folder.
type Trust struct {
	CA *CA
	// Dir is the folder to fill.
	Dir string
	// ClusterCAFile holds the CAs of the real apiserver.
	ClusterCAFile string
	// Links become symlinks into podspec.OriginalAccountDir, so that the token keeps rotating.
	Links []string
	// EgressCAFiles hold the CAs of outside servers. Without any, no egress bundle is written.
	EgressCAFiles []string
}

// PodTrust is the Trust of a real meshed pod.
func PodTrust(ca *CA, pod podspec.Runtime) Trust {
	trust := Trust{
		CA:            ca,
		Dir:           podspec.PublicDir,
		ClusterCAFile: filepath.Join(podspec.ServiceAccountDir, "ca.crt"),
		Links:         pod.AccountFiles,
	}
	if pod.Egress {
		trust.EgressCAFiles = append([]string{podspec.SystemCAFile, trust.ClusterCAFile}, pod.ExtraCAFiles...)
	}
	return trust
}

// Publish brings the folder up to date, and writes only what has changed. Call it before the pod's
// containers start, and again from time to time to follow the cluster's CA.
func (t Trust) Publish() error {
	if err := os.MkdirAll(t.Dir, 0o755); err != nil {
		return fmt.Errorf("make the pod's trust folder: %w", err)
	}
	for _, name := range t.Links {
		err := os.Symlink(filepath.Join(podspec.OriginalAccountDir, name), filepath.Join(t.Dir, name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("link the service account's %s: %w", name, err)
		}
	}
	if err := t.publishBundle("ca.crt", t.ClusterCAFile); err != nil {
		return err
	}
	if len(t.EgressCAFiles) == 0 {
		return nil
	}
	return t.publishBundle(podspec.EgressBundleFile, t.EgressCAFiles...)
}

// publishBundle puts the pod CA first, because some clients read only one certificate.
func (t Trust) publishBundle(name string, sources ...string) error {
	others, err := readBundles(sources)
	if err != nil {
		return err
	}
	bundle, path := slices.Concat(t.CA.CertPEM(), others), filepath.Join(t.Dir, name)
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, bundle) {
		return nil
	}
	if err := replaceFile(path, bundle, 0o644); err != nil {
		return fmt.Errorf("publish the pod's %s: %w", name, err)
	}
	return nil
}

// ClusterRoots reads the CAs that verify the real apiserver. Call it for each new connection, since
// the cluster's CA can change.
func (t Trust) ClusterRoots() (*x509.CertPool, error) { return readPool(t.ClusterCAFile) }

// EgressRoots reads the CAs that verify outside servers.
func (t Trust) EgressRoots() (*x509.CertPool, error) { return readPool(t.EgressCAFiles...) }

func readPool(files ...string) (*x509.CertPool, error) {
	bundle, err := readBundles(files)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("there is no PEM certificate in %q", files)
	}
	return pool, nil
}

func readBundles(files []string) ([]byte, error) {
	var bundle []byte
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read CA certificates: %w", err)
		}
		bundle = append(append(bundle, bytes.TrimSpace(content)...), '\n')
	}
	return bundle, nil
}

// replaceFile renames the content into place, so that no reader sees half of it.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	temporary := path + ".new"
	if err := os.WriteFile(temporary, content, mode); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
