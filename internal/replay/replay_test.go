package replay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func (m *Memory) sweepAll() {
	for range sweepRounds {
		m.Sweep()
	}
}

func nonce(i int) Nonce { return NewNonce("agent", strconv.Itoa(i)) }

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
			i, until := random.IntN(1000), time.Now().Add(time.Duration(random.IntN(200))*time.Second)
			err := m.Record(t.Context(), nonce(i), fmt.Sprint("agent", i%3), until)
			switch live := !time.Now().After(model[i]); {
			case live && !errors.Is(err, ErrReplayed):
				t.Fatalf("a live nonce gave %v", err)
			case time.Since(model[i]) > time.Second && err != nil:
				t.Fatalf("a new nonce gave %v", err)
			case err == nil:
				model[i] = until
			}
		}
		time.Sleep(time.Hour)
		if m.sweepAll(); m.Len() != 0 || len(m.quota.held) != 0 {
			t.Errorf("%d nonces in %d shares outlived their time", m.Len(), len(m.quota.held))
		}
	})
}

func TestShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, next := NewMemory(1000), 0
		fill := func(share string, wantCount int, wantErr error) {
			t.Helper()
			for count := 0; ; count++ {
				next++
				if err := m.Record(t.Context(), nonce(next), share, time.Now().Add(time.Minute)); err != nil {
					if count != wantCount || !errors.Is(err, wantErr) {
						t.Errorf("%q took %d and then got %v; want %d and %v", share, count, err, wantCount, wantErr)
					}
					return
				}
			}
		}
		fill("greedy", 800, errShareFull)
		fill(Discovered, 100, errShareFull)
		fill("modest", 100, errFull)
		m.sweepAll()
		if err := m.Record(t.Context(), nonce(1), "greedy", time.Now().Add(time.Minute)); !errors.Is(err, ErrReplayed) {
			t.Errorf("the oldest nonce of a full store gave %v", err)
		}
		time.Sleep(2 * time.Minute)
		m.sweepAll()
		fill("greedy", 800, errShareFull)
	})
}

func TestLateNonceIsRefused(t *testing.T) {
	for _, store := range []Store{NewMemory(10), &Redis{}} {
		if err := store.Record(t.Context(), nonce(1), "agent", time.Now().Add(-2*time.Second)); !errors.Is(err, ErrLate) {
			t.Errorf("%T: got %v", store, err)
		}
	}
}

func TestRedisKeepsANonceUntilItsTime(t *testing.T) {
	server := testenv.StartRedis(t)
	store := NewRedis(testbot.Must(ParseServer(server.URL())), nil)
	defer store.Close()
	for _, want := range []error{nil, ErrReplayed} {
		if err := store.Record(t.Context(), nonce(1), "agent", time.Now().Add(time.Hour)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	client := redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", server.Port)})
	defer client.Close()
	// Nodes of different versions must agree on this key.
	const key = "web_bot_auth:nonce:1:nV5QyFUwJuW-sT0AfaXQKw"
	if ttl := client.TTL(t.Context(), key).Val(); ttl < time.Hour || ttl > time.Hour+nodeSkew {
		t.Errorf("the TTL is %v; the keys are %v", ttl, client.Keys(t.Context(), "*").Val())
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
			if i >= Capacity && i%perSecond == 0 {
				for s := range m.shards {
					m.shards[s].sweep(unix(start.Add(time.Hour+second-199*time.Second)), &m.quota)
				}
				peak = max(peak, float64(testenv.LiveHeap()-before))
			}
			if err := m.Record(b.Context(), nonce(i), []string{"a", "b"}[i%2], start.Add(time.Hour+second)); err != nil {
				b.Fatal(i, err)
			}
		}
		b.ReportMetric(peak/Capacity, "B/nonce")
		b.ReportMetric(peak/(1<<20), "MiB")
	}
}
