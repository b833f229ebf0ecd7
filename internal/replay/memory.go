package replay

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Capacity is how many live nonces fit in memory.
const Capacity = 4_000_000

const (
	// shardCount also sets the memory at Capacity. A Go map doubles when 7/8 full, and with 320
	// shards each ends up about 3/4 full. With fewer, a sweep or a search of the recent uses would
	// hold a lock for longer.
	shardCount = 320
	// sweepRounds is how many calls of Sweep visit every shard.
	sweepRounds = 10
)

// Memory is a [Store] for one process. It never forgets a live nonce to make room.
type Memory struct {
	seed   maphash.Seed
	shards [shardCount]shard
	shares shares
	round  atomic.Uint32
	// skew is the largest Use.Skew so far, in seconds. Until the first use it is negative, and
	// savedSkew, the largest in any loaded file, stands in for it.
	skew, savedSkew atomic.Int64
	file            file
}

type shard struct {
	mu     sync.Mutex
	nonces map[Nonce]entry
	recent []recentUse // the first uses that may still be repeated
	// forgotten is the latest expiry of any nonce that was swept. The shard cannot tell whether a
	// signature that expired by then is new.
	forgotten uint32
	earliest  uint32 // no entry expires before this
	deleted   int    // since the map was made
}

// entry has no pointers, so that the garbage collector skips the maps.
type entry struct {
	expires uint32 // Unix time
	share   shareID
}

type recentUse struct {
	nonce Nonce
	FirstUse
}

// NewMemory returns a store for capacity nonces. Its owner calls [Memory.Sweep] every second.
func NewMemory(capacity int) *Memory {
	m := &Memory{seed: maphash.MakeSeed(), shares: shares{capacity: capacity, seed: maphash.MakeSeed()}}
	m.skew.Store(-1)
	return m
}

// Record implements [Store].
func (m *Memory) Record(_ context.Context, use *Use) error {
	raise(&m.skew, seconds(use.Skew))
	s := m.shard(use.Nonce)
	s.mu.Lock()
	defer s.mu.Unlock()
	if repeat, err := s.check(use, m.cutoff(use.Now)); repeat || err != nil {
		return err
	}
	id := m.shares.id(use.Share)
	if err := m.shares.take(id, use.Share.Name); err != nil {
		return err
	}
	s.put(use.Nonce, entry{unix(use.Expires), id}, &m.shares)
	if first, ok := use.First(); ok {
		s.recent = append(s.recent, recentUse{use.Nonce, first})
	}
	return nil
}

// Spent implements [Store].
func (m *Memory) Spent(_ context.Context, use *Use) bool {
	raise(&m.skew, seconds(use.Skew))
	s := m.shard(use.Nonce)
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.check(use, m.cutoff(use.Now))
	return errors.Is(err, ErrReplayed)
}

// Len returns how many nonces are held.
func (m *Memory) Len() int { return m.shares.quota.Held(totalID) }

// Sweep forgets the expired nonces in a tenth of the store.
func (m *Memory) Sweep() {
	now := time.Now()
	for i := m.round.Add(1) % sweepRounds; i < shardCount; i += sweepRounds {
		m.shards[i].sweep(now, m.cutoff(now), &m.shares)
	}
}

func (m *Memory) shard(nonce Nonce) *shard {
	return &m.shards[maphash.Comparable(m.seed, nonce)%shardCount]
}

// largestSkew returns for how many seconds after it expires a signature may still be accepted.
func (m *Memory) largestSkew() int64 {
	if skew := m.skew.Load(); skew >= 0 {
		return skew
	}
	return m.savedSkew.Load()
}

// cutoff returns the earliest expiry of a signature that can be accepted at now.
func (m *Memory) cutoff(now time.Time) uint32 { return clamp(now.Unix() - m.largestSkew()) }

// check decides on a use without changing anything. The use is the first if both results are zero.
func (s *shard) check(use *Use, cutoff uint32) (repeat bool, err error) {
	expires := unix(use.Expires)
	old, seen := s.nonces[use.Nonce]
	switch {
	case expires < cutoff:
		return false, ErrLate
	case seen && old.expires >= cutoff:
		if use.Repeatable && slices.ContainsFunc(s.recent, func(r recentUse) bool { return r.nonce == use.Nonce && r.Allows(use) }) {
			return true, nil
		}
		return false, ErrReplayed
	case expires <= s.forgotten:
		return false, ErrLate
	}
	return false, nil
}

// put stores an entry that has been counted against its share, in place of any that expires earlier.
func (s *shard) put(nonce Nonce, e entry, shares *shares) {
	if old, seen := s.nonces[nonce]; seen {
		shares.release(old.share, 1)
	}
	if s.nonces == nil {
		s.nonces = map[Nonce]entry{}
	}
	s.nonces[nonce] = e
	s.earliest = min(s.earliest, e.expires)
}

func (s *shard) sweep(now time.Time, cutoff uint32, shares *shares) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweepRecent(now)
	if cutoff <= s.earliest {
		return
	}
	s.earliest = math.MaxUint32
	freed := map[shareID]int{}
	for nonce, e := range s.nonces {
		if e.expires >= cutoff {
			s.earliest = min(s.earliest, e.expires)
			continue
		}
		delete(s.nonces, nonce)
		s.forgotten = max(s.forgotten, e.expires)
		s.deleted++
		freed[e.share]++
	}
	for id, n := range freed {
		shares.release(id, n)
	}
	// A map never shrinks, and the marks that deletions leave make it grow.
	if s.deleted > len(s.nonces)/8 {
		live := make(map[Nonce]entry, len(s.nonces))
		maps.Copy(live, s.nonces)
		s.nonces, s.deleted = live, 0
	}
}

func (s *shard) sweepRecent(now time.Time) {
	oldest := now.Add(-Grace).UnixMilli()
	s.recent = slices.DeleteFunc(s.recent, func(r recentUse) bool { return r.At < oldest })
	if len(s.recent) < cap(s.recent)/4 || len(s.recent) == 0 {
		s.recent = append([]recentUse(nil), s.recent...) // a burst's memory is given back
	}
}

// raise sets v to n if that is larger.
func raise(v *atomic.Int64, n int64) {
	for old := v.Load(); n > old && !v.CompareAndSwap(old, n); {
		old = v.Load()
	}
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func unix(t time.Time) uint32 { return clamp(t.Unix()) }

func clamp(seconds int64) uint32 { return uint32(max(0, min(seconds, math.MaxUint32))) }
