package verifier

import (
	"hash/maphash"
	"sync/atomic"
)

// memo remembers results of a pure function in fixed memory and without locks. Each key has one
// slot, and a new key takes its slot from the old one. The zero value is ready.
type memo[K comparable, V *fields | *agentField] struct {
	slots [4096]atomic.Pointer[memoEntry[K, V]]
}

type memoEntry[K comparable, V *fields | *agentField] struct {
	key   K
	value V
}

var memoSeed = maphash.MakeSeed()

func (m *memo[K, V]) slot(key K) *atomic.Pointer[memoEntry[K, V]] {
	return &m.slots[maphash.Comparable(memoSeed, key)%uint64(len(m.slots))]
}

func (m *memo[K, V]) get(key K) (V, bool) {
	if entry := m.slot(key).Load(); entry != nil && entry.key == key {
		return entry.value, true
	}
	return nil, false
}

func (m *memo[K, V]) put(key K, value V) { m.slot(key).Store(&memoEntry[K, V]{key, value}) }
