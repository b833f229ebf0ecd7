package edtable

import (
	"cmp"
	"crypto/ed25519"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A tier is room for a fixed number of tables of one layout.
type tier struct {
	layout   layout
	capacity int
	// A key is considered for a table each time it has made threshold valid
	// signatures. Building the table takes a small part of the time that
	// crypto/ed25519 needs for that many, so tables that are never used add little.
	threshold uint64
}

// tiers lists the fastest first. Their tables and the base table fit in MaxBytes.
var tiers = [...]tier{
	{layout: wideLayout, capacity: 6, threshold: 1024},
	{layout: compactLayout, capacity: 1024, threshold: 64},
}

const (
	maxKeys  = 8192 // how many keys' signatures are counted
	halfLife = time.Minute
)

// A keyID is a key's encoding. Two encodings of one point are two keys.
type keyID [ed25519.PublicKeySize]byte

// A keyUsage counts the valid signatures of one key, and holds its tables.
type keyUsage struct {
	total  atomic.Uint64 // since the key was first counted
	recent atomic.Uint64 // the same count, decayed; the key is forgotten at zero
	slots  [len(tiers)]atomic.Pointer[slot]

	forgotten atomic.Bool
}

// A slot is room for one table. It is handed out empty, so that the table can be
// built without holding a lock.
type slot struct {
	layout layout
	table  atomic.Pointer[table]
}

// usage decides which keys have tables. Only count changes it. Finding a table and
// counting a signature take no lock; handing out a slot and decaying the counts do.
type usage struct {
	keys    sync.Map     // keyID to *keyUsage
	size    atomic.Int64 // of keys
	decayed atomic.Int64 // Unix time in nanoseconds

	mu      sync.Mutex
	holders [len(tiers)][]*keyUsage // the keys with a slot in each tier
}

// find returns nil for a key that is not counted.
func (u *usage) find(k *Key) *keyUsage {
	if key := k.usage.Load(); key != nil && !key.forgotten.Load() {
		return key
	}
	value, found := u.keys.Load(k.id)
	if !found {
		return nil
	}
	key := value.(*keyUsage)
	k.usage.Store(key)
	return key
}

// table returns the key's fastest table, or nil if it has none.
func (u *usage) table(k *Key) *table {
	key := u.find(k)
	if key == nil {
		return nil
	}
	for i := range key.slots {
		if s := key.slots[i].Load(); s != nil && s.table.Load() != nil {
			return s.table.Load()
		}
	}
	return nil
}

// count records a valid signature. If that earns the key a slot, count returns it
// for the caller to fill.
func (u *usage) count(k *Key, now time.Time) *slot {
	decayed := u.decayed.Load()
	if halvings := (now.UnixNano() - decayed) / int64(halfLife); halvings != 0 && u.decayed.CompareAndSwap(decayed, now.UnixNano()) {
		u.decay(uint(max(0, halvings))) // it is negative if the clock was set back
	}
	key := u.find(k)
	if key == nil {
		key = u.add(k.id)
	}
	key.recent.Add(1)
	total := key.total.Add(1)
	for i, t := range tiers {
		if key.slots[i].Load() != nil {
			break
		}
		if total%t.threshold != 0 {
			continue
		}
		if s := u.newSlot(i, key); s != nil {
			return s
		}
	}
	return nil
}

// add starts counting a key. When too many are counted they decay early, which
// forgets the keys seen once and spares the busy. Every decay takes at least one
// from each count that it visits, so its cost per signature is constant.
func (u *usage) add(id keyID) *keyUsage {
	for u.size.Load() >= maxKeys {
		u.decay(1)
	}
	key, found := u.keys.LoadOrStore(id, new(keyUsage))
	if !found {
		u.size.Add(1)
	}
	return key.(*keyUsage)
}

// newSlot gives the key a slot in a tier, or returns nil if it is to have none.
func (u *usage) newSlot(tier int, key *keyUsage) *slot {
	u.mu.Lock()
	defer u.mu.Unlock()
	// Another request may have got the key its slot, or have had the key forgotten.
	if key.slots[tier].Load() != nil || key.forgotten.Load() || !u.makeRoom(tier, key.recent.Load()) {
		return nil
	}
	s := &slot{layout: tiers[tier].layout}
	key.slots[tier].Store(s)
	u.holders[tier] = append(u.holders[tier], key)
	return s
}

// makeRoom reports whether a tier has room for a key with this recent count. A
// full tier drops its idlest key only for one over twice as busy, so that keys
// with similar traffic do not take turns.
func (u *usage) makeRoom(tier int, recent uint64) bool {
	holders := u.holders[tier]
	if len(holders) < tiers[tier].capacity {
		return true
	}
	idlest := slices.MinFunc(holders, func(a, b *keyUsage) int { return cmp.Compare(a.recent.Load(), b.recent.Load()) })
	if recent <= 2*idlest.recent.Load() {
		return false
	}
	u.dropSlot(tier, idlest)
	return true
}

func (u *usage) dropSlot(tier int, key *keyUsage) {
	if key.slots[tier].Swap(nil) != nil {
		u.holders[tier] = slices.DeleteFunc(u.holders[tier], func(k *keyUsage) bool { return k == key })
	}
}

// decay halves every recent count, and forgets the keys that reach zero, with their
// tables. A signature that is counted meanwhile may be lost, which costs only speed.
func (u *usage) decay(halvings uint) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for id, value := range u.keys.Range {
		key := value.(*keyUsage)
		recent := key.recent.Load() >> halvings
		key.recent.Store(recent)
		if recent > 0 {
			continue
		}
		key.forgotten.Store(true)
		u.keys.Delete(id)
		u.size.Add(-1)
		for tier := range tiers {
			u.dropSlot(tier, key)
		}
	}
}

// bytes returns the size of the keys' tables.
func (u *usage) bytes() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	n := 0
	for i, t := range tiers {
		n += len(u.holders[i]) * t.layout.bytes()
	}
	return n
}
