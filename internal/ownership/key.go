package ownership

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// KeySource says where in an object's metadata its key is. One field is set; with none, the resource has no keys.
type KeySource struct {
	// Owner is the kind of the owner reference whose name is the key.
	Owner      string `json:"owner,omitempty"`
	Label      string `json:"label,omitempty"`
	Annotation string `json:"annotation,omitempty"`
}

// Key is what has been read from an object's metadata. The zero value means that nothing has.
type Key struct {
	From KeySource
	// Value is "" if the object has no key.
	Value string
}

// Metadata is an object's metadata, in any encoding. Each method returns "" for what the object lacks.
type Metadata interface {
	Label(key string) string
	Annotation(key string) string
	// Owner returns the name in the first owner reference of a kind.
	Owner(kind string) string
}

// Read returns an object's key.
func (s KeySource) Read(metadata Metadata) Key {
	switch {
	case s.Owner != "":
		return Key{s, metadata.Owner(s.Owner)}
	case s.Label != "":
		return Key{s, metadata.Label(s.Label)}
	case s.Annotation != "":
		return Key{s, metadata.Annotation(s.Annotation)}
	}
	return Key{}
}

// HasKeys reports whether the resource is sharded by a key.
func (r *Resource) HasKeys() bool { return r.Key != KeySource{} }

// ObjectOf returns what ownership depends on in one of the resource's objects.
func (r *Resource) ObjectOf(object metav1.Object) Object {
	return Object{Namespace: object.GetNamespace(), Name: object.GetName(), Key: r.Key.Read(decoded{object})}
}

type decoded struct{ metav1.Object }

func (d decoded) Label(key string) string      { return d.GetLabels()[key] }
func (d decoded) Annotation(key string) string { return d.GetAnnotations()[key] }

func (d decoded) Owner(kind string) string {
	for _, owner := range d.GetOwnerReferences() {
		if owner.Kind == kind {
			return owner.Name
		}
	}
	return ""
}
