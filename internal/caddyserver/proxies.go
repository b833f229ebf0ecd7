package caddyserver

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"

	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

// TrustsPeer returns Caddy's own answer, which also covers trusted_proxies_unix.
func (*Server) TrustsPeer(r *http.Request) bool {
	trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool)
	return trusted
}

// rememberProxy is how long an answer of Trusts is kept. Some sources of trusted_proxies change.
const rememberProxy = 10 * time.Second

// proxies remembers which addresses are trusted proxies, since asking Caddy takes a microsecond.
type proxies struct {
	setUp   sync.Once
	answers *memo.Memo[netip.Addr, *proxyAnswer]
}

type proxyAnswer struct {
	trusted bool
	at      time.Time
}

// Trusts reports whether trusted_proxies has addr. Caddy does not export those ranges, but it does
// say whether it would trust a request from that address.
func (s *Server) Trusts(addr netip.Addr) bool {
	s.proxies.setUp.Do(func() { s.proxies.answers = memo.New[netip.Addr, *proxyAnswer](4096) })
	if known := s.proxies.answers.Get(addr); known != nil && time.Since(known.at) < rememberProxy {
		return known.trusted
	}
	probe := &http.Request{RemoteAddr: netip.AddrPortFrom(addr, 1).String(), URL: &url.URL{}}
	trusted := s.TrustsPeer(caddyhttp.PrepareRequest(probe, caddy.NewEmptyReplacer(), nil, s.Server))
	s.proxies.answers.Put(addr, &proxyAnswer{trusted, time.Now()})
	return trusted
}

type proxyProtocolKey struct{}

// withProxyProtocol notes a plain connection that the proxy_protocol listener wrapper has wrapped.
// Caddy wraps that again, in a type that it does not export but whose field Conn it does.
func (s *Server) withProxyProtocol(ctx context.Context, conn net.Conn) context.Context {
	if outer := reflect.Indirect(reflect.ValueOf(conn)); outer.Kind() == reflect.Struct {
		if inner := outer.FieldByName("Conn"); inner.IsValid() && inner.CanInterface() {
			conn, _ = reflect.TypeAssert[net.Conn](inner)
		}
	}
	if proxied, ok := conn.(*proxyproto.Conn); ok {
		s.proxyProtocol.Store(true)
		return context.WithValue(ctx, proxyProtocolKey{}, proxied)
	}
	return ctx
}

// Offloaded reports whether a balancer that speaks the PROXY protocol has ended the client's TLS. A
// balancer may say so. Otherwise the port that the client dialled must be 443, or the balancer must
// be a trusted proxy, from which plain HTTP is always accepted. Caddy reads the header only from the peers it allows.
func (s *Server) Offloaded(r *http.Request) bool {
	if !s.proxyProtocol.Load() {
		return false
	}
	conn, ok := r.Context().Value(proxyProtocolKey{}).(*proxyproto.Conn)
	if !ok || conn.ProxyHeader() == nil {
		return false
	}
	tlvs, _ := conn.ProxyHeader().TLVs() // a damaged list says nothing
	if ssl, found := tlvparse.FindSSL(tlvs); found {
		return ssl.ClientSSL()
	}
	if _, port, _ := conn.ProxyHeader().Ports(); port == 443 {
		return true
	}
	balancer, err := netip.ParseAddrPort(conn.Raw().RemoteAddr().String())
	return err == nil && s.Trusts(balancer.Addr().Unmap())
}
