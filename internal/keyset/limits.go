package keyset

import (
	"hash/maphash"

	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
)

// discoveryLimits keep requests from turning the server into a source of traffic.
type discoveryLimits struct {
	overall, background *rate.Limiter
	hosts, clients      *keyedLimiter
}

func newDiscoveryLimits() fetch.Throttle {
	return &discoveryLimits{
		overall: rate.NewLimiter(50, 100), background: rate.NewLimiter(25, 50),
		hosts: newKeyedLimiter(2, 20), clients: newKeyedLimiter(1, 20),
	}
}

// Allow asks the narrowest limit first, so that a refused client uses up nobody else's share. All
// clients whose address is unknown count as one. Background refreshes share half of the overall rate,
// or one client could use it all up by keeping many URLs in use.
func (l *discoveryLimits) Allow(url agents.URL, demand fetch.Demand) bool {
	asker := l.background
	if !demand.Background {
		asker = l.clients.of(address.Network(demand.Client).String())
	}
	return asker.Allow() && l.hosts.of(hostKey(url)).Allow() && l.overall.Allow()
}

// hostKey gives a host's well-known URL a limit of its own. Otherwise made-up paths on a bot's host
// could keep its real directory from being fetched.
func hostKey(url agents.URL) string {
	if url.String() == "https://"+url.Host+agents.WellKnownPath {
		return url.ID
	}
	return url.Host
}

// keyedLimiter limits each key's rate in fixed memory. Keys that collide share a limit, and nobody
// can choose a collision without the seed.
type keyedLimiter struct {
	seed     maphash.Seed
	limiters [4096]*rate.Limiter
}

func newKeyedLimiter(perSecond rate.Limit, burst int) *keyedLimiter {
	l := &keyedLimiter{seed: maphash.MakeSeed()}
	for i := range l.limiters {
		l.limiters[i] = rate.NewLimiter(perSecond, burst)
	}
	return l
}

func (l *keyedLimiter) of(key string) *rate.Limiter {
	return l.limiters[maphash.String(l.seed, key)%uint64(len(l.limiters))]
}
