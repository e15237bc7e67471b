package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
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
			if links[best] < len(e.objects) || e.holdsData() {
				e.Key.Missing, e.why = v1alpha1.MissingShared, e.why+" Every shard sees those that do not."
			}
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

// compareBool orders false before true.
func compareBool(a, b bool) int {
	if a == b {
		return 0
	} else if a {
		return 1
	}
	return -1
}

// keep returns what finding keys needs of an object. Long annotations cannot be names.
func keep(object metav1.Object) metav1.ObjectMeta {
	annotations := object.GetAnnotations()
	maps.DeleteFunc(annotations, func(_, value string) bool { return len(value) > 253 })
	return metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), Labels: object.GetLabels(), Annotations: annotations, OwnerReferences: object.GetOwnerReferences(),
	}
}
