// Package quota shares out a bounded resource, such as the room for nonces or for request bodies,
// so that one holder cannot take what the others need.
package quota

import (
	"iter"
	"sync"
	"sync/atomic"
)

// Class says how an agent came to be trusted, which decides how much it may take.
type Class int

const (
	// Named is a bot that the config or the catalog names.
	Named Class = iota
	// Registered is an agent that only a registry lists.
	Registered
	// Discovered is an agent that is on no list.
	Discovered
)

// A Limit caps what is held under one key.
type Limit[K comparable] struct {
	Key  K
	Max  int
	Name string // optional, for a key that is only a number
	Err  error  // what Quota.Take returns when this limit would be passed
}

// A Quota counts what is held under each key, and forgets a key that holds nothing. The zero value
// is ready. It is safe for concurrent use, and takes no lock for a key that already holds something.
type Quota[K comparable] struct {
	counters sync.Map // K to *counter
}

type counter struct {
	name string
	held atomic.Int64 // or retired
}

// retired marks a counter that is being removed from the map, and so must not be added to.
const retired = -1

// Take counts n against every one of the limits, or against none: it then returns the Err of the
// first that has no room.
func (q *Quota[K]) Take(n int, limits ...Limit[K]) error {
	for i := range limits {
		if !q.add(n, &limits[i]) {
			for _, taken := range limits[:i] {
				q.Release(n, taken.Key)
			}
			return limits[i].Err
		}
	}
	return nil
}

func (q *Quota[K]) add(n int, limit *Limit[K]) bool {
	if n > limit.Max {
		return false
	}
	for {
		c := q.counter(limit.Key)
		if c == nil {
			c = &counter{name: limit.Name}
			c.held.Store(int64(n))
			if _, lost := q.counters.LoadOrStore(limit.Key, c); !lost {
				return true
			}
			continue
		}
		switch held := c.held.Load(); {
		case held == retired:
			q.counters.CompareAndDelete(limit.Key, c)
		case held > int64(limit.Max-n):
			return false
		case c.held.CompareAndSwap(held, held+int64(n)):
			return true
		}
	}
}

// Release gives back n, which must be positive and must have been taken, under each of the keys.
func (q *Quota[K]) Release(n int, keys ...K) {
	for _, key := range keys {
		if c := q.counter(key); c.held.Add(int64(-n)) == 0 && c.held.CompareAndSwap(0, retired) {
			q.counters.CompareAndDelete(key, c)
		}
	}
}

// Held returns how much is held under key.
func (q *Quota[K]) Held(key K) int {
	if c := q.counter(key); c != nil {
		return int(max(0, c.held.Load()))
	}
	return 0
}

// Name returns the Name of key's limit, for as long as key holds anything.
func (q *Quota[K]) Name(key K) string {
	if c := q.counter(key); c != nil {
		return c.name
	}
	return ""
}

// Usage is what one key holds, with the Name of its limit.
type Usage struct {
	Name string
	Held int
}

// All yields the keys that hold anything, in no particular order.
func (q *Quota[K]) All() iter.Seq2[K, Usage] {
	return func(yield func(K, Usage) bool) {
		for key, value := range q.counters.Range {
			c := value.(*counter)
			if held := c.held.Load(); held > 0 && !yield(key.(K), Usage{c.name, int(held)}) {
				return
			}
		}
	}
}

func (q *Quota[K]) counter(key K) *counter {
	value, _ := q.counters.Load(key)
	c, _ := value.(*counter)
	return c
}
