// Package site decides what a request looked like to its sender, who that sender is on the
// network, and whether a signature on the request was meant for us.
package site

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Server tells what a web server knows about a request beyond what net/http does.
type Server interface {
	// Original returns the method and the target as they arrived, before any rewrite.
	Original(r *http.Request) (method, target string)
	// TrustsPeer reports whether the request's peer is a trusted proxy.
	TrustsPeer(r *http.Request) bool
	// Trusts reports whether a forwarded address is that of a trusted proxy.
	Trusts(addr netip.Addr) bool
	// Offloaded reports whether a balancer has vouched, outside HTTP, that the client used TLS.
	Offloaded(r *http.Request) bool
	// Serves reports whether the server is configured for a host, which is in lower case and has no port.
	Serves(r *http.Request, host string) bool
}

// Site is one site's view of its requests.
type Site struct {
	Server Server
	// Hosts are the site's own, besides those that Server serves.
	Hosts Hosts
	// Proxies reads the client's address.
	Proxies address.Proxies
	// AllowHTTP accepts plain HTTP from any peer, and loopback as the site's host.
	AllowHTTP bool
	// ForwardAuth is set if requests are another proxy's questions about its own requests.
	ForwardAuth bool
}

// Why no signature can count on a request.
var (
	Subrequest   = reason.Unsupported.Because("this is an internal sub-request")
	EarlyData    = reason.Unsupported.Because("the request came as early data, before the TLS handshake had ended")
	OtherRequest = reason.Unsupported.Because("a forwarded method or URI describes another request than this one")
	Undescribed  = reason.Unsupported.Because("a forward-auth request must come from a trusted proxy, with one X-Forwarded-Method and one X-Forwarded-Uri")
	PlainHTTP    = reason.InsecureTransport.Because("the request came over plain HTTP")
	OtherHost    = reason.UnknownAuthority.Because("the request's host is not known to be this site's")
)

// Receive sets message to the request as it was signed, and returns any cause for which no signature
// can count.
func (s *Site) Receive(r *http.Request, message *httpsig.Message) reason.Failure {
	if s.ForwardAuth {
		return s.receiveDescribed(r, message)
	}
	secure := s.Restore(r, message)
	switch {
	case r.Header["Caddy-Templates-Include"] != nil:
		// Caddy's httpInclude copies the signature onto a request that the signer never made.
		return Subrequest
	case IsEarlyData(r):
		return EarlyData
	case describesAnother(message):
		return OtherRequest
	case !secure && !s.AllowHTTP && !fromThisMachine(r):
		return PlainHTTP
	case !s.Serves(r, message.Host):
		return OtherHost
	}
	return reason.Failure{}
}

// Restore sets message to the request without any rewrite, and without what a trusted proxy changed.
// The request is secure if it came over TLS or from a trusted proxy.
func (s *Site) Restore(r *http.Request, message *httpsig.Message) (secure bool) {
	*message = httpsig.Received(r, "http")
	message.Method, message.Target = s.Server.Original(r)
	if secure = r.TLS != nil || s.Server.Offloaded(r); secure {
		message.Scheme = "https"
	}
	if !s.Server.TrustsPeer(r) {
		return secure
	}
	if scheme := strings.ToLower(firstValue(r.Header, "X-Forwarded-Proto")); scheme == "https" || scheme == "http" {
		message.Scheme = scheme
	}
	// Many proxies pass on a client's own X-Forwarded-Host, so it must be a host named in the config.
	if host := firstValue(r.Header, "X-Forwarded-Host"); host != "" && httpguts.ValidHostHeader(host) && s.Hosts.Name(Hostname(host)) {
		message.Host = host
	}
	return true
}

func firstValue(header http.Header, name string) string {
	if len(header[name]) == 0 {
		return ""
	}
	value, _, _ := strings.Cut(header[name][0], ",")
	return strings.TrimSpace(value)
}

// Serves reports whether hostPort is ours. On a catch-all site the client picks the host, so without
// this a signature collected by any other site would verify here.
func (s *Site) Serves(r *http.Request, hostPort string) bool {
	host := Hostname(hostPort)
	if s.Hosts.Any || s.Server.Serves(r, host) || s.Hosts.Name(host) {
		return true
	}
	return isLoopback(host) && (s.AllowHTTP || (fromThisMachine(r) && r.Header["X-Forwarded-For"] == nil))
}

// Client returns the sender's address. In early data that is unknown, since nothing yet shows that
// the sender can receive packets there.
func (s *Site) Client(r *http.Request) address.Client {
	if IsEarlyData(r) {
		return address.Client{}
	}
	return s.Proxies.Client(r, s.Server.TrustsPeer(r))
}

// IsEarlyData reports whether the request came over HTTP/3 before the handshake had ended. Anyone
// who has seen such a request's packets can send them again (RFC 8470).
func IsEarlyData(r *http.Request) bool {
	return r.ProtoMajor == 3 && r.TLS != nil && !r.TLS.HandshakeComplete
}

func isLoopback(host string) bool {
	if host == "localhost" {
		return true
	}
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback()
}

// fromThisMachine reports whether the peer is on loopback or a Unix socket.
func fromThisMachine(r *http.Request) bool {
	if peer := address.Peer(r); peer.IsValid() {
		return peer.IsLoopback()
	}
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix
}
