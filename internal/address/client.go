// Package address finds the address of a request's client, and tells whether that address is a
// bot's, by the bot's published ranges or by DNS.
package address

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// maxHops bounds the work on a forwarding header. No real request passes more proxies.
const maxHops = 32

// Client is the sender of a request.
type Client struct {
	// Addr is invalid if the address is unknown.
	Addr netip.Addr
	// Forwards is set if the client in turn claims to forward the request for someone else, as a CDN
	// does that is not a trusted proxy.
	Forwards bool
	// Behind is the address that it claims to forward for, and Origin is the one at which that chain
	// claims to start. Each is invalid if it cannot be read, and neither proves anything.
	Behind, Origin netip.Addr
}

// Proxies describes the proxies in front of a server.
type Proxies struct {
	// Headers are the canonical names of the headers in which they pass on addresses. Only the first
	// that is present is read.
	Headers []string
	// Trusts reports whether an address is that of a trusted proxy.
	Trusts func(netip.Addr) bool
}

// Peer returns the address at the other end of the connection. It is invalid for a Unix socket.
func Peer(r *http.Request) netip.Addr {
	// Caddy has just run these two functions, so unlike ParseAddrPort they are in the CPU's cache.
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	peer, _ := netip.ParseAddr(host)
	return plain(peer)
}

// Client returns the peer or, if the peer is a trusted proxy, the rightmost forwarded address that
// is not itself one. Everything to the left of that address was written by the client. If there is
// no such address the client is unknown, since a proxy's own address stands for all its users.
func (p *Proxies) Client(r *http.Request, peerIsTrusted bool) Client {
	if isInclude(r) {
		return Client{}
	}
	lines := p.forwarded(r.Header)
	hops := hops{all: lines, lines: lines}
	if !peerIsTrusted {
		return hops.behind(Peer(r))
	}
	for i := 0; i < maxHops && !hops.done(); i++ {
		// An entry that cannot be read is never skipped, since the client may have written the next.
		addr := hops.next()
		if !addr.IsValid() {
			break
		}
		if !p.Trusts(addr) {
			return hops.behind(addr)
		}
	}
	return Client{}
}

// isInclude recognises the sub-request of httpInclude in Caddy's templates. It has the client's own
// headers, but a made-up peer on loopback, which may pass for a trusted proxy.
func isInclude(r *http.Request) bool {
	return r.RemoteAddr == "127.0.0.1:10000" && r.Header["Caddy-Templates-Include"] != nil
}

func (p *Proxies) forwarded(header http.Header) []string {
	for _, name := range p.Headers {
		if lines := header[name]; len(lines) > 0 {
			return lines
		}
	}
	return nil
}

// hops reads the entries of a forwarding header from right to left.
type hops struct {
	all     []string
	lines   []string // that have not been started
	rest    string   // of the line that has
	started bool
}

func (h *hops) done() bool { return !h.started && len(h.lines) == 0 }

// next returns an invalid address for an entry that cannot be read.
func (h *hops) next() netip.Addr {
	if !h.started {
		last := len(h.lines) - 1
		h.rest, h.lines = h.lines[last], h.lines[:last]
	}
	comma := strings.LastIndexByte(h.rest, ',')
	entry := h.rest[comma+1:]
	h.rest, h.started = h.rest[:max(comma, 0)], comma >= 0
	return parseEntry(entry)
}

func parseEntry(entry string) netip.Addr {
	entry = strings.Trim(entry, " \t")
	if addr, err := netip.ParseAddr(entry); err == nil {
		return plain(addr)
	}
	withPort, _ := netip.ParseAddrPort(entry)
	return plain(withPort.Addr())
}

// behind describes the client at addr, given the hops that remain.
func (h *hops) behind(addr netip.Addr) Client {
	if h.done() {
		return Client{Addr: addr}
	}
	first, _, _ := strings.Cut(h.all[0], ",")
	return Client{Addr: addr, Forwards: true, Behind: h.next(), Origin: parseEntry(first)}
}

func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// PrivateRanges are RFC 1918, CGNAT, loopback, link-local and unique-local addresses.
var PrivateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("fc00::/7"),
}

// Private reports whether addr is in one of the [PrivateRanges].
func Private(addr netip.Addr) bool { return Within(PrivateRanges, plain(addr)) }

// standIns are the addresses that a proxy or a translator puts in the place of a client's own: the
// unspecified ones, the reserved IPv4 range that Cloudflare gives to IPv6 clients, and those of NAT64.
var standIns = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("::/128"), netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("64:ff9b::/96"), netip.MustParsePrefix("64:ff9b:1::/48"),
}

// StandIn reports whether addr is no client's own, but stands for an address that is not known.
func StandIn(addr netip.Addr) bool { return Within(standIns, plain(addr)) }

// Within reports whether addr is in one of a few ranges.
func Within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Network returns what counts as one client for a limit: an IPv4 address, or the start of an IPv6
// /64. It is invalid if addr is, so all unknown clients count as one.
func Network(addr netip.Addr) netip.Addr {
	if addr = plain(addr); addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}
