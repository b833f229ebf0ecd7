package replay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func (m *Memory) sweepAll() {
	for range sweepRounds {
		m.Sweep()
	}
}

var client, thief = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

func nonce(i int) Nonce { return NewNonce("agent", strconv.Itoa(i)) }

// use returns a named bot's use of nonce i, now, in a signature that has this long to live.
func use(i int, name string, life time.Duration) Use {
	return Use{Nonce: nonce(i), Share: Share{Name: name}, Expires: time.Now().Add(life), Now: time.Now()}
}

func TestNonceIsScopedToItsAgent(t *testing.T) {
	if NewNonce("a", "n") == NewNonce("b", "n") || NewNonce("ab", "c") == NewNonce("a", "bc") {
		t.Error("two agents share a nonce")
	}
}

// TestMemoryAgreesWithAModel records random nonces while time passes and sweeps run.
func TestMemoryAgreesWithAModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, m, model := rand.New(rand.NewPCG(1, 2)), NewMemory(10_000), map[int]time.Time{}
		for range 20_000 {
			time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			m.Sweep()
			i := random.IntN(1000)
			u := use(i, fmt.Sprint("agent", i%3), time.Duration(random.IntN(200))*time.Second)
			spent, err := m.Spent(t.Context(), &u), m.Record(t.Context(), &u)
			switch live := !time.Now().After(model[i]); {
			case spent != errors.Is(err, ErrReplayed):
				t.Fatalf("Spent gave %v, and Record %v", spent, err)
			case live && !errors.Is(err, ErrReplayed):
				t.Fatalf("a live nonce gave %v", err)
			case time.Since(model[i]) > time.Second && err != nil:
				t.Fatalf("a new nonce gave %v", err)
			case err == nil:
				model[i] = u.Expires
			}
		}
		time.Sleep(time.Hour)
		if m.sweepAll(); m.Len() != 0 || len(m.Fill()) != 0 {
			t.Errorf("%d nonces in %d shares outlived their time", m.Len(), len(m.Fill()))
		}
	})
}

func TestLateNonceIsRefused(t *testing.T) {
	if err := NewMemory(10).Record(t.Context(), new(use(1, "agent", -2*time.Second))); !errors.Is(err, ErrLate) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkMemoryAtCapacity fills the store, and keeps it full while all its nonces are replaced.
func BenchmarkMemoryAtCapacity(b *testing.B) {
	const perSecond = Capacity / 200
	for b.Loop() {
		before, peak := testenv.LiveHeap(), 0.0
		m, start := NewMemory(Capacity), time.Now()
		for i := range 2 * Capacity {
			second := time.Duration(i/perSecond) * time.Second
			if i%perSecond == 0 {
				for s := range m.shards {
					m.shards[s].sweep(start.Add(second), unix(start.Add(time.Hour+second-199*time.Second)), &m.shares)
				}
			}
			if i >= Capacity && i%(10*perSecond) == 0 {
				peak = max(peak, float64(testenv.LiveHeap()-before))
			}
			u := Use{Nonce: nonce(i), Share: Share{Name: []string{"a", "b"}[i%2]}, Expires: start.Add(time.Hour + second), Now: start.Add(second), Client: client}
			if err := m.Record(b.Context(), &u); err != nil {
				b.Fatal(i, err)
			}
		}
		b.ReportMetric(peak/Capacity, "B/nonce")
		b.ReportMetric(peak/(1<<20), "MiB")
	}
}

// BenchmarkRecordParallel has one bot's requests on every core. It is meant for -cpu and -mutexprofile.
func BenchmarkRecordParallel(b *testing.B) {
	m := NewMemory(2*b.N + 10)
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		u := use(0, "bot", time.Hour).from(client, true)
		for pb.Next() {
			binary.LittleEndian.PutUint64(u.Nonce[:], rand.Uint64())
			if err := m.Record(b.Context(), &u); err != nil {
				b.Error(err)
			}
		}
	})
}
