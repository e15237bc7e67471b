// Package objectmap holds a little for each of many objects, without their names.
package objectmap

import (
	"hash/maphash"
	"iter"
	"maps"
)

// ID is a hash of an object's namespace and name. Among a million objects, the chance that any two collide is one in 30 million.
type ID uint64

var seed = maphash.MakeSeed()

// IDOf does not keep its arguments.
func IDOf(namespace, name string) ID {
	return ID(maphash.Comparable(seed, [2]uint64{maphash.String(seed, namespace), maphash.String(seed, name)}))
}

// Map gives memory back as it empties, which a Go map does not. Its zero value is ready to use.
type Map[V any] struct {
	values map[ID]V
	// peak is the most that values has held since it was allocated.
	peak int
}

// Get returns an object's value.
func (m *Map[V]) Get(id ID) (value V, found bool) {
	value, found = m.values[id]
	return value, found
}

// Set stores an object's value.
func (m *Map[V]) Set(id ID, value V) {
	if m.values == nil {
		m.values = map[ID]V{}
	}
	m.values[id] = value
	m.peak = max(m.peak, len(m.values))
}

// Delete forgets an object. It may be called while ranging over All.
func (m *Map[V]) Delete(id ID) {
	if delete(m.values, id); len(m.values) < m.peak/2 {
		m.values, m.peak = maps.Collect(maps.All(m.values)), len(m.values)
	}
}

// Len counts the objects.
func (m *Map[V]) Len() int { return len(m.values) }

// All yields the objects in no order.
func (m *Map[V]) All() iter.Seq2[ID, V] { return maps.All(m.values) }
