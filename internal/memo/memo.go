// Package memo remembers the results of pure functions on the request path.
package memo

import (
	"hash/maphash"
	"sync/atomic"
)

// Memo takes no locks and holds a fixed number of entries: each key has one slot, and a new key
// takes its slot from the old one. The zero value is ready.
type Memo[K comparable, V any] struct {
	slots [4096]atomic.Pointer[entry[K, V]]
}

type entry[K comparable, V any] struct {
	key   K
	value *V
}

var seed = maphash.MakeSeed()

func (m *Memo[K, V]) slot(key K) *atomic.Pointer[entry[K, V]] {
	return &m.slots[maphash.Comparable(seed, key)%uint64(len(m.slots))]
}

// Get returns nil for a key that is not remembered.
func (m *Memo[K, V]) Get(key K) *V {
	if e := m.slot(key).Load(); e != nil && e.key == key {
		return e.value
	}
	return nil
}

// Put shares value with every later caller of Get.
func (m *Memo[K, V]) Put(key K, value *V) { m.slot(key).Store(&entry[K, V]{key, value}) }
