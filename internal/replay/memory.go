package replay

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Capacity is how many live nonces fit in memory.
const Capacity = 4_000_000

const (
	// shardCount also sets the memory at Capacity. A Go map doubles when 7/8 full, and with 320
	// shards each ends up about 3/4 full.
	shardCount = 320
	// sweepRounds is how many calls of Sweep visit every shard.
	sweepRounds = 10
)

var (
	errFull      = errors.New("the nonce store is full")
	errShareFull = errors.New("this agent's share of the nonce store is full")
)

// Memory is a [Store] for one process. It never forgets a live nonce to make room.
type Memory struct {
	seed   maphash.Seed
	shards [shardCount]shard
	round  atomic.Uint32
	quota  quota
}

type shard struct {
	mu       sync.Mutex
	nonces   map[Nonce]entry
	earliest uint32 // no entry ends before this
	deleted  int    // since the map was made
}

// entry has no pointers, so that the garbage collector skips the maps.
type entry struct {
	until uint32 // Unix time
	share shareID
}

// NewMemory returns a store for capacity nonces. Its owner calls [Memory.Sweep] every second.
func NewMemory(capacity int) *Memory {
	return &Memory{seed: maphash.MakeSeed(), quota: quota{capacity: capacity, held: map[shareID]int{}}}
}

// Record implements [Store].
func (m *Memory) Record(_ context.Context, nonce Nonce, share string, until time.Time) error {
	e := entry{until: unix(until) + 1}
	if share != Discovered {
		e.share = shareID(maphash.String(m.seed, share)) | 1
	}
	s := &m.shards[maphash.Comparable(m.seed, nonce)%shardCount]
	s.mu.Lock()
	defer s.mu.Unlock()

	// Read under the lock: past until, a sweep may have removed the record of the first use.
	now := unix(time.Now())
	if now >= e.until {
		return ErrLate
	}
	old, seen := s.nonces[nonce]
	if seen && now < old.until {
		return ErrReplayed
	}
	if err := m.quota.take(e.share); err != nil {
		return err
	}
	if seen {
		m.quota.giveBack(old.share)
	}
	if s.nonces == nil {
		s.nonces = map[Nonce]entry{}
	}
	s.nonces[nonce] = e
	s.earliest = min(s.earliest, e.until)
	return nil
}

func unix(t time.Time) uint32 { return uint32(max(0, min(t.Unix(), math.MaxUint32-1))) }

// Sweep forgets the expired nonces in a tenth of the store.
func (m *Memory) Sweep() {
	for i := m.round.Add(1) % sweepRounds; i < shardCount; i += sweepRounds {
		m.shards[i].sweep(unix(time.Now()), &m.quota)
	}
}

func (s *shard) sweep(now uint32, q *quota) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now < s.earliest {
		return
	}
	s.earliest = math.MaxUint32
	for nonce, e := range s.nonces {
		if now < e.until {
			s.earliest = min(s.earliest, e.until)
			continue
		}
		delete(s.nonces, nonce)
		s.deleted++
		q.giveBack(e.share)
	}
	// A map never shrinks, and the marks that deletions leave make it grow.
	if s.deleted > len(s.nonces)/8 {
		live := make(map[Nonce]entry, len(s.nonces))
		maps.Copy(live, s.nonces)
		s.nonces, s.deleted = live, 0
	}
}

// Len returns how many nonces are held.
func (m *Memory) Len() int {
	m.quota.mu.Lock()
	defer m.quota.mu.Unlock()
	return m.quota.total
}

// shareID is 0 for discovered agents, and else a listed agent's hash.
type shareID uint32

// quota keeps one agent from taking the room of the others.
type quota struct {
	mu              sync.Mutex
	capacity, total int
	held            map[shareID]int
}

func (q *quota) take(share shareID) error {
	limit := q.capacity * 8 / 10
	if share == 0 {
		limit = q.capacity / 10
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.held[share] >= limit:
		return errShareFull
	case q.total >= q.capacity:
		return errFull
	}
	q.held[share]++
	q.total++
	return nil
}

func (q *quota) giveBack(share shareID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total--
	if q.held[share]--; q.held[share] == 0 {
		delete(q.held, share)
	}
}
