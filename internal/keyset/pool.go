package keyset

import (
	"context"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// The most key sets that are cached for agents on no list, and the memory that they may hold.
const (
	MaxDiscovered      = 10_000
	MaxDiscoveredBytes = 64 << 20
)

var registered = &fetch.PoolKind[keys.Set]{
	Kind: setKind, Size: size, MaxCount: 100_000, MaxBytes: 512 << 20, MaxFetches: 256, Idle: time.Hour,
}

var discovered = &fetch.PoolKind[keys.Set]{
	Kind: setKind, Size: size, MaxCount: MaxDiscovered, MaxBytes: MaxDiscoveredBytes, MaxFetches: 32, Idle: 5 * time.Minute,
	NewThrottle: newDiscoveryLimits, Untrusted: true,
}

func size(set *keys.Set) int {
	const perEntry = 512
	return perEntry * (len(set.Keys) + len(set.Unusable))
}

// Pool caches the key sets at URLs that the operator did not choose.
type Pool fetch.Pool[keys.Set]

// Registered returns f's pool for the agents that registries list.
func Registered(f *fetch.Fetcher) *Pool { return (*Pool)(fetch.OpenPool(f, registered)) }

// Discovered returns f's pool for the agents that requests name. Anyone can fill it, so it is
// rate-limited, is not stored, and logs only at debug level.
func Discovered(f *fetch.Fetcher) *Pool { return (*Pool)(fetch.OpenPool(f, discovered)) }

func (p *Pool) sets() *fetch.Pool[keys.Set] { return (*fetch.Pool[keys.Set])(p) }

// Find is [Find] for the key set at url.
func (p *Pool) Find(ctx context.Context, url agents.URL, q Query) (*keys.Key, error) {
	s := search{Query: q}
	return s.result(p.sets().Lookup(ctx, url, q.Client, s.in))
}

// Sets returns the cached sets of the agent with this ID. A discovered one may have several.
func (p *Pool) Sets(id string) []*Set { return p.sets().Documents(id) }

// Len returns how many sets are cached.
func (p *Pool) Len() int { return p.sets().Len() }
