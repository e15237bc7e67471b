package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// link is a way in which one resource's objects name those of another.
type link struct {
	key    v1alpha1.ShardKey
	parent *entry
}

// links counts, for each way, the objects of a resource that name an existing parent in their own namespace.
func (d *Draft) links(child *entry) map[link]int {
	counts := map[link]int{}
	for _, parent := range d.entries {
		if parent == child || !parent.namespaced || !parent.writable || parent.holdsData() {
			continue
		}
		names := map[[2]string]bool{}
		for _, object := range parent.objects {
			names[[2]string{object.Namespace, object.Name}] = true
		}
		for _, object := range child.objects {
			count := func(key v1alpha1.ShardKey, value string) {
				if names[[2]string{object.Namespace, value}] {
					counts[link{key, parent}]++
				}
			}
			for _, owner := range object.OwnerReferences {
				if owner.Kind == parent.kind {
					count(v1alpha1.ShardKey{Owner: owner.Kind}, owner.Name)
				}
			}
			for key, value := range object.Labels {
				count(v1alpha1.ShardKey{Label: key}, value)
			}
			for key, value := range object.Annotations {
				count(v1alpha1.ShardKey{Annotation: key}, value)
			}
		}
	}
	return counts
}

// isOwned reports whether any of the objects has an owner of one of the draft's other kinds.
func (d *Draft) isOwned(e *entry) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(d.links(e))), func(l link) bool { return l.key.Owner != "" })
}

// splitByKeys shards the resource that most others descend from by name, and its descendants by the key that names it.
func (d *Draft) splitByKeys() error {
	var root *entry
	score := map[*entry]int{}
	for _, e := range d.entries {
		for l, count := range d.links(e) {
			score[l.parent] += count
		}
	}
	for _, e := range d.entries {
		if e.namespaced && e.writable && !e.holdsData() && len(e.objects) > 0 &&
			(root == nil || cmp.Or(compareBool(!d.isOwned(e), !d.isOwned(root)), score[e]-score[root], len(e.objects)-len(root.objects)) > 0) {
			root = e
		}
	}
	if root == nil {
		return unshardable("keys are found from existing objects, and there are none that the operator writes: create a few, and let it reconcile them")
	}
	var kept []*entry
	for _, e := range d.entries {
		links := d.links(e)
		maps.DeleteFunc(links, func(l link, _ int) bool { return l.parent != root })
		switch {
		case e == root:
			e.ShardBy, e.SharedNamespaces, e.why = v1alpha1.ShardByName, nil, "The parents, which are spread by name."
		case len(links) > 0:
			// An owner reference is the least likely to be a coincidence, or to be edited.
			best := slices.MaxFunc(slices.Collect(maps.Keys(links)), func(a, b link) int {
				return cmp.Or(links[a]-links[b], compareBool(a.key.Owner != "", b.key.Owner != ""), cmp.Compare(b.key.Annotation+b.key.Label, a.key.Annotation+a.key.Label))
			})
			e.ShardBy, e.Key, e.SharedNamespaces = v1alpha1.ShardByKey, &best.key, nil
			e.why = fmt.Sprintf("%d of %d name their %s in this way.", links[best], len(e.objects), root.kind)
			var evidence string
			e.Key.Missing, evidence = chooseMissing(e, root)
			e.why += " " + evidence
		case !e.namespaced:
		case e.writable && len(e.objects) > 0 && e.name.Group != "" && !d.isOwned(e):
			e.Read, e.Write, e.why = v1alpha1.ReadAll, v1alpha1.WritePrimary, "They belong to no "+root.kind+", and any may refer to them. Shard 0 writes them."
		default:
			if e.writable {
				d.notes = append(d.notes, fmt.Sprintf("No key was found for %s, so every shard sees and may write them.", e.name))
			}
			continue
		}
		kept = append(kept, e)
	}
	d.entries = kept
	return nil
}

// chooseMissing looks for objects without a key that the operator works on for their own sake: it keeps their status, as
// it does the parents'. Every shard would do that if they were shared.
func chooseMissing(e, parents *entry) (choice v1alpha1.MissingKey, evidence string) {
	operator := map[string]bool{}
	for _, parent := range parents.objects {
		for _, writer := range parent.ManagedFields {
			operator[writer.Manager] = true
		}
	}
	keyed := ownership.Resource{Key: ownership.KeySource{Owner: e.Key.Owner, Label: e.Key.Label, Annotation: e.Key.Annotation}}
	for _, object := range e.objects {
		if keyed.ObjectOf(&object).Key.Value == "" && slices.ContainsFunc(object.ManagedFields, func(w metav1.ManagedFieldsEntry) bool { return operator[w.Manager] }) {
			return v1alpha1.MissingByName, fmt.Sprintf("The operator also keeps the status of some that do not, such as %s/%s, so one shard has each of those.",
				object.Namespace, object.Name)
		}
	}
	return v1alpha1.MissingShared, "It keeps the status of none that does not, so every shard sees those, and a parent can adopt a child that has lost its key."
}

// compareBool orders false before true.
func compareBool(a, b bool) int {
	if a == b {
		return 0
	} else if a {
		return 1
	}
	return -1
}

// keep returns what finding keys needs of an object. Long annotations cannot be names, and of the managed fields only those
// who have written the status matter.
func keep(object metav1.Object) metav1.ObjectMeta {
	kept := metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), Labels: object.GetLabels(), Annotations: object.GetAnnotations(),
		OwnerReferences: object.GetOwnerReferences(),
	}
	maps.DeleteFunc(kept.Annotations, func(_, value string) bool { return len(value) > 253 })
	for _, writer := range object.GetManagedFields() {
		if writer.Subresource == "status" {
			kept.ManagedFields = append(kept.ManagedFields, metav1.ManagedFieldsEntry{Manager: writer.Manager})
		}
	}
	return kept
}
