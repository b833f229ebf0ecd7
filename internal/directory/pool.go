package directory

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// The limits on agents that are on no list.
const (
	MaxDiscovered       = 10_000
	MaxDiscoveredBytes  = 64 << 20
	maxDiscoveryFetches = 32
)

// The limits on the agents of all registries together.
const (
	maxRegistered      = 100_000
	maxRegisteredBytes = 512 << 20
	maxRegistryFetches = 256
)

// Pool caches the key sets at URLs that the operator did not choose. They are fetched from public
// addresses only, and past the pool's limits a fetch is refused, never queued.
type Pool struct {
	sets      *otter.Cache[string, *KeySet]
	fetches   chan struct{}
	idle      time.Duration    // how long after its last use a set is kept fresh
	discovery *discoveryLimits // nil for the agents of registries
	logs      *rate.Limiter
}

// NewRegistered returns a pool for the agents that registries list.
func NewRegistered() *Pool {
	return &Pool{
		sets: newCache(maxRegistered, maxRegisteredBytes), fetches: make(chan struct{}, maxRegistryFetches),
		idle: time.Hour, logs: rate.NewLimiter(rate.Every(time.Minute), 20),
	}
}

// NewDiscovered returns a pool for the agents that requests name. Anyone can fill it, so it is
// rate-limited, is not stored, and logs only at debug level.
func NewDiscovered() *Pool {
	return &Pool{
		sets: newCache(MaxDiscovered, MaxDiscoveredBytes), fetches: make(chan struct{}, maxDiscoveryFetches),
		idle: 5 * time.Minute, discovery: newDiscoveryLimits(),
	}
}

// newCache holds both limits with one weight: no set weighs less than an even share.
func newCache(count, bytes int) *otter.Cache[string, *KeySet] {
	share := bytes / count
	return otter.Must(&otter.Options[string, *KeySet]{
		MaximumWeight: uint64(share * count),
		Weigher:       func(_ string, set *KeySet) uint32 { return uint32(max(share, footprint(set))) },
	})
}

// footprint is an upper estimate of the memory that a key set holds.
func footprint(set *KeySet) int {
	const fixed, perEntry = 2048, 512
	s := set.state.Load()
	size := fixed + 2*len(set.source) + len(s.Header)*maxKeptHeaderBytes + cap(s.Body) + len(s.Body)
	if s.value != nil {
		size += perEntry * (len(s.value.Keys) + len(s.value.Unusable))
	}
	return size
}

// FindKey returns the key at url that q asks for.
func (p *Pool) FindKey(ctx context.Context, f *Fetcher, url agents.URL, q Query) (*keys.Key, error) {
	source := url.String()
	set, ok := p.sets.GetIfPresent(source)
	if !ok {
		set, _ = p.sets.SetIfAbsent(source, newDocument(keySetFormat, source, p))
	}
	key, err := FindKey(ctx, f, set, q)
	if errors.Is(err, ErrBusy) && set.state.Load().Fetched.IsZero() && set.state.Load().err == nil {
		p.sets.Invalidate(source) // a URL that was never tried does not get to displace others
	}
	return key, err
}

// enter takes a place for one fetch, which leave gives back.
func (p *Pool) enter(source string, client netip.Addr) bool {
	if p.discovery != nil && !client.IsValid() && len(p.fetches) >= cap(p.fetches)/2 {
		return false // background refreshes leave room for requests
	}
	select {
	case p.fetches <- struct{}{}:
	default:
		return false
	}
	if p.discovery != nil && !p.discovery.allow(source, client) {
		<-p.fetches
		return false
	}
	return true
}

func (p *Pool) leave(source string) {
	<-p.fetches
	// Writing the set again makes the cache weigh what was fetched.
	p.sets.ComputeIfPresent(source, func(set *KeySet) (*KeySet, otter.ComputeOp) { return set, otter.WriteOp })
}

func (p *Pool) mayLog() bool { return p.logs != nil && p.logs.Allow() }

// Maintain refreshes the sets in use ahead of their expiry.
func (p *Pool) Maintain(f *Fetcher) {
	for set := range p.sets.Values() {
		set.Maintain(f, p.idle)
	}
}

// Sets returns the cached sets of the agent with this ID, by URL. A discovered one may have several.
func (p *Pool) Sets(id string) map[string]*KeySet {
	sets := map[string]*KeySet{}
	for url, set := range p.sets.All() {
		if withoutQuery, _, _ := strings.Cut(url, "?"); withoutQuery == id {
			sets[url] = set
		}
	}
	return sets
}

// Len returns how many sets are cached.
func (p *Pool) Len() int {
	p.sets.CleanUp()
	return p.sets.EstimatedSize()
}
