package edtable

import (
	"encoding/binary"
	"testing"
	"time"
)

const wide, compact = 0, 1

// A simulation drives a ledger without the cost of signatures and tables.
type simulation struct {
	ledger
	now    time.Time
	builds int
}

func newSimulation() *simulation { return &simulation{now: time.Unix(0, 0)} }

func idOf(key int) (id keyID) {
	binary.LittleEndian.PutUint64(id[:], uint64(key))
	return id
}

// rounds credits the keys in [from, to) in turn, n times over.
func (s *simulation) rounds(n, from, to int) {
	for range n {
		for key := from; key < to; key++ {
			if seat := s.credit(idOf(key), s.now); seat != nil {
				s.builds++
				seat.table.Store(&table{shape: seat.shape})
			}
		}
	}
}

// expect checks how many keys in [from, to) verify with the tier's tables.
func (s *simulation) expect(t *testing.T, tier, from, to, want int) {
	t.Helper()
	got := 0
	for key := from; key < to; key++ {
		if table := s.table(idOf(key)); table != nil && table.shape == tiers[tier].shape {
			got++
		}
	}
	if got != want {
		t.Errorf("%d of keys %d to %d use tier %d, want %d", got, from, to-1, tier, want)
	}
}

func TestEquallyBusyKeysDoNotThrash(t *testing.T) {
	s := newSimulation()
	keys := tiers[compact].seats + 50
	for range widePrice/compactPrice + 1 {
		s.rounds(compactPrice, 0, keys)
		s.now = s.now.Add(halfLife / 3)
	}
	if want := tiers[wide].seats + tiers[compact].seats; s.builds != want {
		t.Errorf("%d tables built, want one for each of %d seats", s.builds, want)
	}
}

func TestBusierKeyTakesTheIdlestSeat(t *testing.T) {
	s := newSimulation()
	seats := tiers[wide].seats
	const idlest = 3
	s.rounds(widePrice, 0, seats)
	s.rounds(1, 0, idlest)
	s.rounds(1, idlest+1, seats)

	s.rounds(2*widePrice, seats, seats+1)
	s.expect(t, wide, 0, seats, seats)

	s.rounds(widePrice, seats, seats+1)
	s.expect(t, wide, 0, seats+1, seats)
	s.expect(t, compact, idlest, idlest+1, 1)
}

func TestRotatedKeysMakeRoom(t *testing.T) {
	s := newSimulation()
	n := tiers[compact].seats
	s.rounds(compactPrice, 0, n)
	s.now = s.now.Add(2 * halfLife)
	s.rounds(compactPrice, n, 2*n)
	s.expect(t, compact, 0, n, 0)
	s.expect(t, compact, n, 2*n, n)
}

func TestKeysSeenOnceAreForgotten(t *testing.T) {
	s := newSimulation()
	const steady, batch = 100, 1000
	for i := 1; i <= 200; i++ {
		s.rounds(1, 0, steady)
		s.rounds(1, i*batch, (i+1)*batch)
		if len(s.accounts) > maxAccounts {
			t.Fatalf("%d accounts, want at most %d", len(s.accounts), maxAccounts)
		}
	}
	s.expect(t, compact, 0, steady, steady)
	if s.builds != steady {
		t.Errorf("%d tables built, want %d", s.builds, steady)
	}
}

func TestRareKeyEarnsNothing(t *testing.T) {
	s := newSimulation()
	for range 2 * widePrice {
		s.rounds(1, 0, 1)
		s.now = s.now.Add(halfLife)
	}
	if s.builds != 0 {
		t.Errorf("%d tables built, want none", s.builds)
	}
}

func TestCompactTableServesWhileWideIsBuilt(t *testing.T) {
	s := newSimulation()
	s.rounds(widePrice-1, 0, 1)
	if s.credit(idOf(0), s.now) == nil {
		t.Fatal("no wide seat granted")
	}
	s.expect(t, compact, 0, 1, 1)
}
