package edtable

import (
	"encoding/binary"
	"sync"
	"testing"
	"time"
)

const wide, compact = 0, 1

// A simulation drives a usage without the cost of signatures and tables.
type simulation struct {
	usage
	now    time.Time
	builds int
}

func newSimulation() *simulation { return &simulation{now: time.Unix(0, 0)} }

// numbered returns a key that can be counted, but is no point.
func numbered(n int) *Key {
	key := new(Key)
	binary.LittleEndian.PutUint64(key.id[:], uint64(n))
	return key
}

// rounds credits the keys in [from, to) in turn, n times over.
func (s *simulation) rounds(n, from, to int) {
	for range n {
		for key := from; key < to; key++ {
			if slot := s.count(numbered(key), s.now); slot != nil {
				s.builds++
				slot.table.Store(&table{layout: slot.layout})
			}
		}
	}
}

// expect checks how many keys in [from, to) verify with the tier's tables.
func (s *simulation) expect(t *testing.T, tier, from, to, want int) {
	t.Helper()
	got := 0
	for key := from; key < to; key++ {
		if table := s.table(numbered(key)); table != nil && table.layout == tiers[tier].layout {
			got++
		}
	}
	if got != want {
		t.Errorf("%d of keys %d to %d use tier %d, want %d", got, from, to-1, tier, want)
	}
}

func TestEquallyBusyKeysDoNotThrash(t *testing.T) {
	s := newSimulation()
	keys := tiers[compact].capacity + 50
	for range wideThreshold/compactThreshold + 1 {
		s.rounds(compactThreshold, 0, keys)
		s.now = s.now.Add(halfLife / 3)
	}
	if want := tiers[wide].capacity + tiers[compact].capacity; s.builds != want {
		t.Errorf("%d tables built, want one for each of %d slots", s.builds, want)
	}
}

func TestBusierKeyDisplacesTheIdlest(t *testing.T) {
	s := newSimulation()
	slots := tiers[wide].capacity
	const idlest = 3
	s.rounds(wideThreshold, 0, slots)
	s.rounds(1, 0, idlest)
	s.rounds(1, idlest+1, slots)

	s.rounds(2*wideThreshold, slots, slots+1)
	s.expect(t, wide, 0, slots, slots)

	s.rounds(wideThreshold, slots, slots+1)
	s.expect(t, wide, 0, slots+1, slots)
	s.expect(t, compact, idlest, idlest+1, 1)
}

func TestRotatedKeysMakeRoom(t *testing.T) {
	s := newSimulation()
	n := tiers[compact].capacity
	s.rounds(compactThreshold, 0, n)
	s.now = s.now.Add(2 * halfLife)
	s.rounds(compactThreshold, n, 2*n)
	s.expect(t, compact, 0, n, 0)
	s.expect(t, compact, n, 2*n, n)
}

func TestKeysSeenOnceAreForgotten(t *testing.T) {
	s := newSimulation()
	const steady, batch = 100, 1000
	for i := 1; i <= 200; i++ {
		s.rounds(1, 0, steady)
		s.rounds(1, i*batch, (i+1)*batch)
		if s.size.Load() > maxKeys {
			t.Fatalf("%d keys counted, want at most %d", s.size.Load(), maxKeys)
		}
	}
	s.expect(t, compact, 0, steady, steady)
	if s.builds != steady {
		t.Errorf("%d tables built, want %d", s.builds, steady)
	}
}

func TestRareKeyEarnsNothing(t *testing.T) {
	s := newSimulation()
	for range 2 * wideThreshold {
		s.rounds(1, 0, 1)
		s.now = s.now.Add(halfLife)
	}
	if s.builds != 0 {
		t.Errorf("%d tables built, want none", s.builds)
	}
}

func TestCompactTableServesWhileWideIsBuilt(t *testing.T) {
	s := newSimulation()
	s.rounds(wideThreshold-1, 0, 1)
	if s.count(numbered(0), s.now) == nil {
		t.Fatal("no wide slot granted")
	}
	s.expect(t, compact, 0, 1, 1)
}

func TestBusyKeyNeedsNoLock(t *testing.T) {
	s := newSimulation()
	s.rounds(wideThreshold, 0, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rounds(2*wideThreshold, 0, 1)
	s.expect(t, wide, 0, 1, 1)
}

// Keys come and go from several goroutines, while time passes.
func TestConcurrentCountsLeakNoSlot(t *testing.T) {
	var u usage
	var running sync.WaitGroup
	for range 4 {
		running.Go(func() {
			for i := range 40_000 {
				now := time.Unix(int64(i/100), 0)
				u.count(numbered(i%20+i/5000*20), now)
				u.count(numbered(-i), now)
			}
		})
	}
	running.Wait()
	if u.decay(64); u.bytes() != 0 || u.size.Load() != 0 {
		t.Errorf("%d keys and %d bytes outlived their counts", u.size.Load(), u.bytes())
	}
}
