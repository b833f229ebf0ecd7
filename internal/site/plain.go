package site

import (
	"net/http"
	"net/netip"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
)

// Plain is the [Server] of a program that has only net/http. Its value is the trusted proxies.
type Plain []netip.Prefix

// Original implements [Server]. A request that was made in the program itself has no RequestURI.
func (Plain) Original(r *http.Request) (method, target string) {
	if r.RequestURI == "" {
		return r.Method, r.URL.RequestURI()
	}
	return r.Method, r.RequestURI
}

// TrustsPeer implements [Server].
func (p Plain) TrustsPeer(r *http.Request) bool { return len(p) > 0 && p.Trusts(address.Peer(r)) }

// Trusts implements [Server].
func (p Plain) Trusts(addr netip.Addr) bool { return address.Within(p, addr) }

// Offloaded implements [Server].
func (Plain) Offloaded(*http.Request) bool { return false }

// Serves implements [Server].
func (Plain) Serves(*http.Request, string) bool { return false }
