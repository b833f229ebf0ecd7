// Package memo remembers the results of pure functions on the request path.
package memo

import (
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
)

// Memo takes no locks and holds a fixed number of entries. Each key belongs to one bucket, and
// when that is full a new key takes the place of any other.
type Memo[K comparable, V any] struct {
	seed    maphash.Seed
	buckets [][ways]atomic.Pointer[entry[K, V]]
}

const ways = 4

type entry[K comparable, V any] struct {
	hash  uint64
	key   K
	value V
}

// New returns a memo of size entries, a multiple of four.
func New[K comparable, V any](size int) *Memo[K, V] {
	return &Memo[K, V]{maphash.MakeSeed(), make([][ways]atomic.Pointer[entry[K, V]], size/ways)}
}

// find returns the slot that holds key, with its entry, or else the slot to put it in.
func (m *Memo[K, V]) find(key K) (hash uint64, slot *atomic.Pointer[entry[K, V]], found *entry[K, V]) {
	hash = maphash.Comparable(m.seed, key)
	bucket := &m.buckets[hash%uint64(len(m.buckets))]
	for i := range bucket {
		if e := bucket[i].Load(); e == nil || (e.hash == hash && e.key == key) {
			return hash, &bucket[i], e
		}
	}
	return hash, &bucket[rand.N(ways)], nil
}

// Get returns the zero value for a key that is not remembered.
func (m *Memo[K, V]) Get(key K) (value V) {
	if _, _, e := m.find(key); e != nil {
		value = e.value
	}
	return value
}

// Put shares value with every later caller of Get.
func (m *Memo[K, V]) Put(key K, value V) {
	hash, slot, _ := m.find(key)
	slot.Store(&entry[K, V]{hash, key, value})
}
