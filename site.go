package webbotauth

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// site decides what a request looked like to its sender, and whether it was meant for us.
type site struct {
	server    *server
	authority hostSet
	allowHTTP bool

	warnedAuthority, warnedTransport sync.Once
}

func newSite(server *server, authority hostSet, allowHTTP bool) *site {
	return &site{server: server, authority: authority, allowHTTP: allowHTTP}
}

// receive returns the request as it was signed, and any cause for which no signature can count.
func (s *site) receive(r *http.Request) (httpsig.Message, verifier.Failure) {
	message, proxied := s.message(r)
	switch {
	case r.Header["Caddy-Templates-Include"] != nil:
		// httpInclude copies the signature onto a request that the signer never made.
		return message, verifier.Failure{Reason: verifier.Unsupported, Detail: "this is an internal sub-request"}
	case r.TLS == nil && !proxied && !s.allowHTTP && !fromThisMachine(r):
		return message, verifier.Failure{Reason: verifier.InsecureTransport, Detail: "the request came over plain HTTP"}
	case !s.serves(r, message.Host):
		return message, verifier.Failure{Reason: verifier.UnknownAuthority, Detail: "the request's host is not known to be this site's"}
	}
	return message, verifier.Failure{}
}

// message undoes any rewrite, and what a trusted proxy changed.
func (s *site) message(r *http.Request) (message httpsig.Message, proxied bool) {
	message = asArrived(r)
	if proxied, _ = caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); !proxied {
		return message, false
	}
	if scheme := strings.ToLower(firstValue(r.Header, "X-Forwarded-Proto")); scheme == "https" || scheme == "http" {
		message.Scheme = scheme
	}
	// Many proxies pass on a client's own X-Forwarded-Host, so it must be a host named in the config.
	if host := firstValue(r.Header, "X-Forwarded-Host"); host != "" && httpguts.ValidHostHeader(host) && s.authority.names(r, hostname(host)) {
		message.Host = host
	}
	return message, true
}

// asArrived has the method and target from before any rewrite.
func asArrived(r *http.Request) httpsig.Message {
	message := httpsig.Received(r, "http")
	if r.TLS != nil {
		message.Scheme = "https"
	}
	if original, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		message.Method, message.Target = original.Method, original.RequestURI
	}
	return message
}

func firstValue(header http.Header, name string) string {
	value, _, _ := strings.Cut(header.Get(name), ",")
	return strings.TrimSpace(value)
}

func hostname(hostPort string) string { return strings.ToLower((&url.URL{Host: hostPort}).Hostname()) }

// serves reports whether hostPort is ours. On a catch-all site the client picks the host, so without
// this a signature collected by any other site would verify here.
func (s *site) serves(r *http.Request, hostPort string) bool {
	host := hostname(hostPort)
	switch {
	case s.authority.all, s.server.hosts.names(r, host), s.authority.names(r, host):
		return true
	case isLoopback(host) && (s.allowHTTP || (fromThisMachine(r) && r.Header["X-Forwarded-For"] == nil)):
		return true
	}
	return r.TLS != nil && host != "" && len(caddytls.AllMatchingCertificates(host)) > 0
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
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		return peer.Addr().IsLoopback()
	}
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix
}

// warnOnce names the fix for the two reasons that usually lie in the config, not in the request.
func (s *site) warnOnce(logger *zap.Logger, r *http.Request, reason verifier.Reason) {
	switch reason {
	case verifier.UnknownAuthority:
		s.warnedAuthority.Do(func() {
			logger.Warn("a signed request is for a host that this site is not known to serve; if the host is yours, put it in the site address or in the authority option",
				zap.String("host", r.Host))
		})
	case verifier.InsecureTransport:
		s.warnedTransport.Do(func() {
			logger.Warn("a signed request came over plain HTTP; serve HTTPS, list your load balancer in trusted_proxies, or set allow_http",
				zap.String("remote_addr", r.RemoteAddr))
		})
	default:
	}
}
