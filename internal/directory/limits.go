package directory

import (
	"hash/maphash"
	"net/netip"
	"strings"

	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// discoveryLimits keep requests from turning the server into a source of traffic.
type discoveryLimits struct {
	overall, background *rate.Limiter
	hosts, clients      *keyedLimiter
}

func newDiscoveryLimits() *discoveryLimits {
	return &discoveryLimits{
		overall: rate.NewLimiter(50, 100), background: rate.NewLimiter(25, 50),
		hosts: newKeyedLimiter(2, 20), clients: newKeyedLimiter(1, 20),
	}
}

// allow asks the narrowest limit first, so that a refused client uses up nobody else's share.
// A background refresh has no client. Those share half of the overall rate, or one client could use
// it all up by keeping many URLs in use.
func (l *discoveryLimits) allow(url string, client netip.Addr) bool {
	asker := l.background
	if client.IsValid() {
		asker = l.clients.of(clientKey(client))
	}
	return asker.Allow() && l.hosts.of(hostKey(url)).Allow() && l.overall.Allow()
}

// clientKey treats an IPv6 /64 as one client.
func clientKey(client netip.Addr) string {
	if client = client.Unmap(); client.Is6() {
		client = netip.PrefixFrom(client.WithZone(""), 64).Masked().Addr()
	}
	return client.String()
}

// hostKey gives a host's well-known URL a limit of its own. Otherwise made-up paths on a bot's host
// could keep its real directory from being fetched.
func hostKey(url string) string {
	parsed, _ := agents.Parse(url) // it was normalised by Parse
	if strings.TrimPrefix(url, "https://"+parsed.Host) == agents.WellKnownPath {
		return url
	}
	return parsed.Host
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
