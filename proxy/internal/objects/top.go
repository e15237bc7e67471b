package objects

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/prompt"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wake"
)

// maxTargets is how many objects of a deletecollection are followed to their owners.
const maxTargets = 100

// Top is what rules call an object's owner: the top of its chain of owners, or the group that a label puts that one in.
type Top struct {
	holds.Owner
	// Chain begins with the object itself.
	Chain []Owner
}

// chains has one for each object of the request.
type chains struct {
	list  [][]Owner
	known bool
}

// Tops returns the owner of the request's object or, for a deletecollection, those of its objects, each once.
func (o *Object) Tops(ownerLabel string) (tops []Top, known bool) {
	if o.chains == nil {
		o.chains = new(o.readChains())
	}
	for _, chain := range o.chains.list {
		last := chain[len(chain)-1]
		top := Top{holds.Owner{Kind: schema.GroupKind{Group: last.Resource.Group, Kind: last.Kind}.String(), Namespace: last.Namespace, Name: last.Name}, chain}
		if own, _ := top.Labels(); own[ownerLabel] != "" {
			top.Kind, top.Name = "", own[ownerLabel]
		}
		if !slices.ContainsFunc(tops, func(other Top) bool { return other.Owner == top.Owner }) {
			tops = append(tops, top)
		}
	}
	return tops, o.chains.known
}

func (o *Object) readChains() (c chains) {
	info := o.info()
	var subjects []metav1.PartialObjectMetadata
	if info.Verb == request.DeleteCollection {
		if subjects, c.known, _ = o.Targets(); !c.known || len(subjects) > maxTargets {
			return chains{}
		}
	} else if subject := o.Subject(); subject != nil {
		subjects = append(subjects, *subject)
	} else {
		return chains{known: info.IsIncidental()} // Operators may write Events and not read them, and nothing owns those.
	}
	resource, served, _ := o.served(schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}, func(r metav1.APIResource) bool { return r.Name == info.Resource })
	for _, subject := range subjects {
		chain := []Owner{{
			OwnerReference: metav1.OwnerReference{Kind: resource.Kind, Name: cmp.Or(subject.Name, info.TargetName()), UID: subject.UID},
			Resource:       info.GroupResource(), Namespace: cmp.Or(subject.Namespace, info.ObjectNamespace()),
			Stored: func() Stored { return Stored{Metadata: &subject, Known: true} },
		}}
		for owner, err := range o.Owners(&subject) {
			if chain = append(chain, owner); err != nil {
				return chains{}
			}
		}
		c.list = append(c.list, chain)
	}
	return chains{c.list, served}
}

func (t Top) last() Owner { return t.Chain[len(t.Chain)-1] }

// Labels are the owner's or, for a group, those of its object.
func (t Top) Labels() (set labels.Set, known bool) {
	stored := t.last().Stored()
	if stored.Metadata != nil {
		set = stored.Metadata.Labels
	}
	return set, stored.Known
}

// Deleting reports whether the owner is being deleted, or is gone.
func (t Top) Deleting() bool {
	stored := t.last().Stored()
	return t.Kind != "" && stored.Known && (stored.Metadata == nil || stored.Metadata.DeletionTimestamp != nil || stored.Metadata.UID != t.last().UID)
}

// Target returns the object that stands for the owner in the operator's watches. For a group, that is whatever has its name.
func (t Top) Target() wake.Target {
	if t.Kind == "" {
		return wake.Target{Namespace: t.Namespace, Name: t.Name}
	}
	return wake.Target{Resource: t.last().Resource, Namespace: t.Namespace, Name: t.Name}
}

// Targets returns what is to be delivered again to make the operator repeat its write: the object, and its owner.
func (t Top) Targets() []wake.Target {
	return slices.Compact([]wake.Target{{Resource: t.Chain[0].Resource, Namespace: t.Chain[0].Namespace, Name: t.Chain[0].Name}, t.Target()})
}

// Prompted reports whether the write answers somebody's edit or deletion of an owner.
func (o *Object) Prompted(top Top) bool {
	owner := top.Target()
	return o.source.Prompts.Prompted(prompt.Question{
		Resource: owner.Resource, Namespace: owner.Namespace, Name: owner.Name, Deleting: top.Deleting(), HasEffect: o.impact != nil && len(o.impact.Effects) > 0,
	})
}
