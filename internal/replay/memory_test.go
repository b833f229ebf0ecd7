package replay

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// expect checks Spent, and then Record, at the present time.
func expect(t *testing.T, what string, m *Memory, u Use, want error) {
	t.Helper()
	u.Now = time.Now()
	if spent := m.Spent(t.Context(), &u); spent != errors.Is(want, ErrReplayed) {
		t.Errorf("%s: Spent gave %v", what, spent)
	}
	if err := m.Record(t.Context(), &u); !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (u Use) from(client netip.Addr, repeatable bool) Use {
	u.Client, u.Repeatable = client, repeatable
	return u
}

func (u Use) withSkew(skew time.Duration) Use {
	u.Skew = skew
	return u
}

func TestGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, u := NewMemory(10), use(1, "bot", time.Hour)
		expect(t, "first use, a POST", m, u.from(client, false), nil)
		for range 2 {
			expect(t, "thief", m, u.from(thief, true), ErrReplayed)
			expect(t, "unknown client", m, u.from(netip.Addr{}, true), ErrReplayed)
			expect(t, "another POST", m, u.from(client, false), ErrReplayed)
			expect(t, "longer signature", m, use(1, "bot", 2*time.Hour).from(client, true), ErrReplayed)
			time.Sleep(Grace / 2)
			m.sweepAll()
			expect(t, "repeat", m, u.from(client, true), nil)
		}
		time.Sleep(time.Millisecond)
		expect(t, "repeat after the grace", m, u.from(client, true), ErrReplayed)
		if m.sweepAll(); m.Len() != 1 || m.shard(u.Nonce).recent != nil {
			t.Errorf("%d nonces and the client's address are held", m.Len())
		}

		u = use(2, "bot", time.Hour)
		expect(t, "unknown client's first use", m, u.from(netip.Addr{}, true), nil)
		expect(t, "its repeat", m, u.from(netip.Addr{}, true), ErrReplayed)
		expect(t, "a repeat from ::", m, u.from(netip.IPv6Unspecified(), true), ErrReplayed)
	})
}

func TestRaisedSkew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, swept, held := NewMemory(10), use(1, "bot", time.Minute), use(2, "bot", 3*time.Minute)
		expect(t, "first use", m, swept, nil)
		expect(t, "first use", m, held, nil)
		time.Sleep(2 * time.Minute)
		m.sweepAll()
		expect(t, "a swept nonce", m, swept.withSkew(time.Hour), ErrLate)
		time.Sleep(30 * time.Minute)
		m.sweepAll()
		expect(t, "a nonce that was still held", m, held.withSkew(time.Hour), ErrReplayed)
		expect(t, "a slow clock's new nonce", m, use(3, "bot", -20*time.Minute).withSkew(time.Hour), nil)
	})
}

// Whatever happens to the skew, and however often the process restarts, a signature works once.
func TestNoSignatureWorksTwice(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		path := filepath.Join(t.TempDir(), "nonces")
		rapid.SyncTest(r, func(r *rapid.T) {
			m, skew := NewMemory(1000), time.Duration(0)
			duration := rapid.SampledFrom([]time.Duration{0, time.Second, 1500 * time.Millisecond, time.Minute, time.Hour})
			var accepted []Use
			for range 20 {
				switch rapid.SampledFrom([]string{"use", "use", "wait", "wait", "skew", "skew", "restart"}).Draw(r, "step") {
				case "use":
					u := use(rapid.IntRange(0, 5).Draw(r, "nonce"), "bot", duration.Draw(r, "life")-duration.Draw(r, "lag"))
					if m.Record(r.Context(), new(u.withSkew(skew))) == nil {
						accepted = append(accepted, u)
					}
				case "wait":
					time.Sleep(duration.Draw(r, "wait"))
					m.sweepAll()
				case "skew":
					skew = duration.Draw(r, "skew")
				case "restart":
					next := NewMemory(1000)
					if err := errors.Join(m.Save(path), next.Load(path)); err != nil {
						r.Fatal(err)
					}
					m = next
				}
				for _, u := range accepted {
					if u.Now = time.Now(); m.Record(r.Context(), new(u.withSkew(skew))) == nil {
						r.Fatalf("%+v worked again", u)
					}
				}
			}
		})
	})
}

func TestConcurrentCopiesHaveOneFirstUse(t *testing.T) {
	const nonces = 2000
	m, path := NewMemory(Capacity), filepath.Join(t.TempDir(), "nonces")
	var first atomic.Int64
	var running sync.WaitGroup
	for range 4 {
		running.Go(func() {
			for i := range nonces {
				if m.Record(t.Context(), new(use(i, fmt.Sprint(i%7), time.Hour).from(client, false))) == nil {
					first.Add(1)
				}
			}
		})
		running.Go(func() {
			m.sweepAll()
			m.Fill()
			if err := m.Save(path); err != nil {
				t.Error(err)
			}
		})
	}
	if running.Wait(); first.Load() != nonces || m.Len() != nonces {
		t.Errorf("%d first uses and %d held, of %d nonces", first.Load(), m.Len(), nonces)
	}
}

// The maps grow now and then, which averages out to nothing.
func TestRecordDoesNotAllocate(t *testing.T) {
	for _, class := range []Class{Named, Registered, Discovered} {
		m, u, i := NewMemory(Capacity), use(0, "bot", time.Hour).from(client, true), 0
		u.Share.Class = class
		allocs := testing.AllocsPerRun(20_000, func() {
			i++
			u.Nonce = Nonce{byte(i), byte(i >> 8)}
			if m.Spent(t.Context(), &u) || m.Record(t.Context(), &u) != nil {
				t.Fatal("a new nonce was refused")
			}
		})
		if allocs != 0 {
			t.Errorf("class %d: %v allocations", class, allocs)
		}
	}
}
