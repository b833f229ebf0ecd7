package address

import (
	"context"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func flood(format string, n int) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for i := range n {
			if !yield(netip.MustParseAddr(fmt.Sprintf(format, i>>16, i&0xffff))) {
				return
			}
		}
	}
}

// A timedResolver has lookups that take simulated time. They know one crawler, which is Googlebot.
type timedResolver struct {
	*Resolver
	t *testing.T

	state                      sync.Mutex
	answer                     Answer // for the crawler
	delay                      time.Duration
	lookups, active, maxActive int
}

func withTimedResolver(t *testing.T, test func(*testing.T, *timedResolver)) {
	synctest.Test(t, func(t *testing.T) {
		r := &timedResolver{t: t, answer: Yes, delay: time.Second}
		r.Resolver = newResolver(r.slowLookup)
		test(t, r)
		time.Sleep(time.Minute)
	})
}

func (r *timedResolver) slowLookup(addr netip.Addr, suffixes []string) Answer {
	r.state.Lock()
	answer, delay := r.answer, r.delay
	r.lookups++
	r.active++
	r.maxActive = max(r.maxActive, r.active)
	r.state.Unlock()
	time.Sleep(delay)
	r.state.Lock()
	defer r.state.Unlock()
	r.active--
	if addr != crawler || !slices.Equal(suffixes, googlebot) {
		return No
	}
	return answer
}

func (r *timedResolver) set(answer Answer, delay time.Duration) {
	r.state.Lock()
	defer r.state.Unlock()
	r.answer, r.delay = answer, delay
}

func (r *timedResolver) counts() (lookups, maxActive int) {
	synctest.Wait()
	r.state.Lock()
	defer r.state.Unlock()
	return r.lookups, r.maxActive
}

// expect pauses, then checks the crawler's answer, how long it waited, and how many lookups it started.
func (r *timedResolver) expect(pause time.Duration, want Answer, wait time.Duration, lookups int) {
	r.t.Helper()
	time.Sleep(pause)
	before, _ := r.counts()
	start := time.Now()
	got := r.confirmOwn(r.t.Context(), crawler, googlebot)
	after, _ := r.counts()
	if got != want || time.Since(start) != wait || after-before != lookups {
		r.t.Errorf("got %s after %s and %d lookups, want %s after %s and %d", got, time.Since(start), after-before, want, wait, lookups)
	}
}

func TestAnswersAreCached(t *testing.T) {
	for answer, lifetime := range map[Answer]time.Duration{No: time.Hour, Unknown: time.Minute} {
		withTimedResolver(t, func(_ *testing.T, r *timedResolver) {
			r.set(answer, time.Second)
			r.expect(0, answer, time.Second, 1)
			r.set(Yes, time.Second)
			r.expect(lifetime-time.Second, answer, 0, 0)
			r.expect(time.Second, Yes, time.Second, 1)
		})
	}
}

func TestYesIsRenewedInTheBackgroundAndExpires(t *testing.T) {
	withTimedResolver(t, func(_ *testing.T, r *timedResolver) {
		r.expect(0, Yes, time.Second, 1)
		r.expect(22*time.Hour, Yes, 0, 0)
		r.expect(time.Hour, Yes, 0, 1)
		r.expect(0, Yes, 0, 0)
		r.expect(22*time.Hour, Yes, 0, 0)
		r.set(No, time.Second)
		r.expect(2*time.Hour+time.Second, No, time.Second, 1)
		r.set(Unknown, time.Second)
		r.expect(time.Hour, Unknown, time.Second, 1)
	})
}

func TestYesOutlastsAnOutageOfSevenDays(t *testing.T) {
	withTimedResolver(t, func(_ *testing.T, r *timedResolver) {
		r.expect(0, Yes, time.Second, 1)
		r.set(Unknown, 3*time.Second)
		r.expect(24*time.Hour, Yes, 2*time.Second, 1)
		r.expect(30*time.Second, Yes, 0, 0)
		r.expect(time.Minute, Yes, 0, 1)
		r.expect(7*24*time.Hour-time.Hour, Yes, 2*time.Second, 1)
		r.expect(time.Hour, Unknown, 2*time.Second, 1)
	})
}

func TestAddressMakesOneLookupAtATime(t *testing.T) {
	withTimedResolver(t, func(t *testing.T, r *timedResolver) {
		r.set(Yes, 100*time.Millisecond)
		var requests sync.WaitGroup
		for range 100 {
			for suffix, want := range map[string]Answer{"search.msn.com": No, "googlebot.com": Yes} {
				requests.Go(func() {
					if got := r.confirmOwn(t.Context(), crawler, []string{suffix}); got != want {
						t.Errorf("%s: got %s", suffix, got)
					}
				})
			}
		}
		requests.Wait()
		if lookups, atOnce := r.counts(); lookups != 2 || atOnce != 1 {
			t.Errorf("%d lookups, %d at once", lookups, atOnce)
		}
	})
}

func TestDisconnectDoesNotPoisonTheCache(t *testing.T) {
	withTimedResolver(t, func(t *testing.T, r *timedResolver) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if got := r.confirmOwn(ctx, crawler, googlebot); got != Unknown {
			t.Errorf("got %s", got)
		}
		r.expect(0, Yes, 900*time.Millisecond, 0)
	})
}

func TestNothingToAsk(t *testing.T) {
	withTimedResolver(t, func(t *testing.T, r *timedResolver) {
		noSuffix, noAddress := r.confirmOwn(t.Context(), crawler, nil), r.confirmOwn(t.Context(), netip.Addr{}, googlebot)
		if lookups, _ := r.counts(); noSuffix != No || noAddress != Unknown || lookups > 0 {
			t.Errorf("got %s and %s after %d lookups", noSuffix, noAddress, lookups)
		}
	})
}

// send makes a claim from each address, 10,000 a second. It returns how many of them had to wait.
func (r *timedResolver) send(addrs iter.Seq[netip.Addr]) (waited int) {
	for addr := range addrs {
		if r.startLookup(newQuestion(addr, googlebot), addr, addr, googlebot) != nil {
			waited++
		}
		time.Sleep(100 * time.Microsecond)
	}
	return waited
}

func TestFloodDoesNotStopARenewal(t *testing.T) {
	withTimedResolver(t, func(t *testing.T, r *timedResolver) {
		r.expect(0, Yes, time.Second, 1)
		time.Sleep(23 * time.Hour)
		r.set(Yes, lookupTimeout)
		waited := r.send(flood("2001:db8:%x:%x::1", 100_000))
		if _, atOnce := r.counts(); waited > lookupBurst+10*lookupsPerSecond || atOnce != maxRunning {
			t.Errorf("%d lookups in 10 seconds, %d at once", waited, atOnce)
		}
		r.send(flood("2001:db8:f%x:%x::1", 10_000))
		start := time.Now()
		if got := r.confirmOwn(t.Context(), crawler.Next(), googlebot); got != Unknown || time.Since(start) > 0 {
			t.Errorf("at the limit, got %s after %s", got, time.Since(start))
		}
		r.expect(0, Yes, 0, 1)
	})
}

func TestOneNetworkCannotTakeAllLookups(t *testing.T) {
	withTimedResolver(t, func(t *testing.T, r *timedResolver) {
		// The seed is random, so the test picks a network that does not share the crawler's limiter.
		format := "2001:db8::%x:%x"
		for i := 1; r.networkLimiter(slices.Collect(flood(format, 1))[0]) == r.networkLimiter(crawler); i++ {
			format = fmt.Sprintf("2001:db8:%x::%%x:%%x", i)
		}
		if waited := r.send(flood(format, 100_000)); waited > networkBurst+10*networkPerSecond {
			t.Errorf("%d lookups in 10 seconds", waited)
		}
		r.expect(0, Yes, time.Second, 1)
	})
}

func TestFullCacheKeepsProvedAddresses(t *testing.T) {
	before := testenv.LiveHeap()
	var c cache
	proved := newQuestion(crawler, googlebot)
	c.put(proved, record{}.after(Yes, 0))
	for addr := range flood("2001:db8:%x:%x::1", 50_000) {
		c.put(newQuestion(addr, googlebot), record{}.after(No, 48*time.Hour))
	}
	size, held := testenv.LiveHeap()-before, 0
	for i := range c {
		held += len(c[i].others)
	}
	if c.get(proved).answer != Yes || held != cacheSize || size > 10<<20 {
		t.Errorf("the proved address is %s, with %d others in %d bytes", c.get(proved).answer, held, size)
	}
	t.Logf("%d answers take %d KiB", held, size>>10)
}

func warmResolver() *Resolver {
	r := newResolver(func(netip.Addr, []string) Answer { return Yes })
	r.confirmOwn(context.Background(), crawler, googlebot)
	return r
}

func TestWarmConfirmNeitherAllocatesNorTakesTheResolversLock(t *testing.T) {
	r := warmResolver()
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := testing.AllocsPerRun(100, func() { r.confirmOwn(t.Context(), crawler, googlebot) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkWarmConfirm(b *testing.B) {
	r, ctx := warmResolver(), b.Context()
	for b.Loop() {
		r.confirmOwn(ctx, crawler, googlebot)
	}
}

// confirmOwn asks about a client's own address.
func (r *Resolver) confirmOwn(ctx context.Context, addr netip.Addr, suffixes []string) Answer {
	return r.Confirm(ctx, addr, addr, suffixes)
}
