package address

import (
	"context"
	"hash/maphash"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Answer says whether DNS proves an address.
type Answer int

// The answers. Unknown means that DNS failed or that a limit was reached, so the bot may well be real.
const (
	Unknown Answer = iota
	No
	Yes
)

func (a Answer) String() string { return [...]string{"unknown", "no", "yes"}[a] }

const (
	lookupTimeout = 2 * time.Second

	// These limit the lookups of unproved addresses, and separately the renewals of proved ones.
	lookupsPerSecond, lookupBurst, maxRunning = 100, 200, 128
	// These keep one IPv4 address or IPv6 /64 from taking the lookups of all. Networks share a
	// fixed number of limiters by hash.
	networkPerSecond, networkBurst, networkLimiters = 5, 30, 1024
)

// A Resolver proves addresses by forward-confirmed reverse DNS, and caches the answers. It is safe
// for concurrent use, and there is nothing to close.
type Resolver struct {
	lookup func(addr netip.Addr, suffixes []string) Answer
	start  time.Time
	cache  cache

	mu               sync.Mutex
	running          map[netip.Addr]chan struct{} // each is closed once its answer is cached
	unproved, proved quota
	networks         [networkLimiters]*rate.Limiter
}

// A quota limits the rate and the concurrency of lookups.
type quota struct {
	rate    *rate.Limiter
	running int
}

// NewResolver returns a Resolver that asks the servers in order, or the system's if there are none.
// Each is a host and port, or an address for port 53. It does no I/O.
func NewResolver(servers []string) (*Resolver, error) {
	var sources []nameSource
	for _, text := range servers {
		s, err := parseServer(text)
		if err != nil {
			return nil, err
		}
		sources = append(sources, s)
	}
	if len(sources) == 0 {
		// The C library would return only one of an address's names, and cannot be interrupted.
		sources = append(sources, system{&net.Resolver{PreferGo: true}})
	}
	return newResolver(func(addr netip.Addr, suffixes []string) Answer { return lookup(sources, addr, suffixes) }), nil
}

func newResolver(lookup func(netip.Addr, []string) Answer) *Resolver {
	return &Resolver{
		lookup:   lookup,
		start:    time.Now(),
		running:  map[netip.Addr]chan struct{}{},
		unproved: quota{rate: rate.NewLimiter(lookupsPerSecond, lookupBurst)},
		proved:   quota{rate: rate.NewLimiter(lookupsPerSecond, lookupBurst)},
	}
}

// Confirm reports whether addr has a name under one of the suffixes that resolves back to it. The
// suffixes come from [NormalSuffix], and must not change afterwards. Confirm waits 2 seconds at
// most, and not at all at a limit. If ctx ends first, the lookup still finishes and is cached.
//
// The lookup counts against the limit of client, which is addr itself or has named it. Otherwise a
// client could take the lookups of all by naming a new address each time.
func (r *Resolver) Confirm(ctx context.Context, client, addr netip.Addr, suffixes []string) Answer {
	if len(suffixes) == 0 {
		return No
	}
	if addr = plain(addr); !addr.IsValid() {
		return Unknown
	}
	q := newQuestion(addr, suffixes)
	cached, now := r.cache.get(q), r.now()
	if now >= cached.expires {
		return r.await(ctx, q, client, addr, suffixes)
	}
	if now >= cached.renew {
		r.startLookup(q, client, addr, suffixes)
	}
	return cached.answer
}

func (r *Resolver) now() time.Duration { return time.Since(r.start) }

// await loops because the lookup that it waits for may be for another bot's suffixes.
func (r *Resolver) await(ctx context.Context, q question, client, addr netip.Addr, suffixes []string) Answer {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for ctx.Err() == nil {
		done := r.startLookup(q, client, addr, suffixes)
		if done == nil {
			break
		}
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	cached, now := r.cache.get(q), r.now()
	if now < cached.expires {
		return cached.answer
	}
	return cached.fallback(now)
}

// startLookup returns the channel of the address's one running lookup, and starts that if need be.
// It returns nil if the cache has the answer by now, or a limit is reached.
func (r *Resolver) startLookup(q question, client, addr netip.Addr, suffixes []string) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	cached, now := r.cache.get(q), r.now()
	if now < cached.renew {
		return nil
	}
	if done, ok := r.running[addr]; ok {
		return done
	}
	quota := &r.proved
	if cached.answer != Yes {
		quota = &r.unproved
		if !r.networkLimiter(client).Allow() {
			return nil
		}
	}
	if quota.running >= maxRunning || !quota.rate.Allow() {
		return nil
	}

	done := make(chan struct{})
	r.running[addr] = done
	quota.running++
	go func() {
		answer := r.lookup(addr, suffixes)
		r.cache.put(q, cached.after(answer, r.now()))
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, addr)
		quota.running--
		close(done)
	}()
	return done
}

func (r *Resolver) networkLimiter(addr netip.Addr) *rate.Limiter {
	i := maphash.Comparable(seed, Network(addr)) % networkLimiters
	if r.networks[i] == nil {
		r.networks[i] = rate.NewLimiter(networkPerSecond, networkBurst)
	}
	return r.networks[i]
}
