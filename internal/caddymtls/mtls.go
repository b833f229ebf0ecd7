// Package caddymtls holds the Caddy modules that ask only bots for a client certificate.
package caddymtls

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-web-bot-auth/webbotauth/internal/clienthello"
)

func init() {
	caddy.RegisterModule(RequestMTLS{})
	caddy.RegisterModule(MatchRequestMTLS{})
}

// requestMTLSName names both the listener wrapper and its handshake matcher.
const requestMTLSName = "request_mtls"

// RequestMTLS is a listener wrapper that makes the server ask for a client certificate only from
// clients that set the request-mTLS flag in their ClientHello, so that no browser shows a prompt.
// It must stand directly before the tls wrapper. Sites with their own client authentication keep it.
//
// The handshake accepts any certificate: it is the handler's client_cert option that verifies it.
//
// EXPERIMENTAL: the flag's code points are not assigned yet. It cannot be read over HTTP/3 or ECH.
type RequestMTLS struct {
	plainHTTP bool
}

// CaddyModule returns the Caddy module information.
func (RequestMTLS) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.listeners." + requestMTLSName, New: func() caddy.Module { return new(RequestMTLS) }}
}

// Provision adds connection policies to the server. Caddy calls it after automatic HTTPS has added
// its own and after strict SNI has been decided, but before any policy is provisioned.
func (w *RequestMTLS) Provision(ctx caddy.Context) error {
	server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return errors.New("request_mtls works only in the listener_wrappers of an HTTP server")
	}
	if err := checkWrapperOrder(server.ListenerWrappersRaw); err != nil {
		return err
	}
	if w.plainHTTP = len(server.TLSConnPolicies) == 0; !w.plainHTTP {
		server.TLSConnPolicies = withRequestingPolicies(server.TLSConnPolicies)
	}
	return nil
}

// checkWrapperOrder refuses any order in which the flag would silently go unseen. After tls the
// ClientHello is gone, and a wrapper in between would hide our connection from the matcher.
func checkWrapperOrder(wrappers []json.RawMessage) error {
	var names []string
	for _, raw := range wrappers {
		var module struct {
			Wrapper string `json:"wrapper"`
		}
		if err := json.Unmarshal(raw, &module); err != nil {
			return err
		}
		names = append(names, module.Wrapper)
	}
	ours, handshake := slices.Index(names, requestMTLSName), slices.Index(names, "tls")
	switch {
	case slices.Contains(names[ours+1:], requestMTLSName):
		return errors.New("request_mtls is listed twice in listener_wrappers")
	case handshake < 0:
		return errors.New("request_mtls must come directly before tls, which runs first unless it is listed; add tls after it in listener_wrappers")
	case handshake < ours:
		return errors.New("request_mtls comes after tls in listener_wrappers, where it cannot read the ClientHello; move it directly before tls")
	case handshake > ours+1:
		return errors.New("request_mtls must come directly before tls in listener_wrappers; move " + names[ours+1] + " ahead of it")
	}
	return nil
}

// withRequestingPolicies puts a twin for flagged clients directly before each policy that asks for no
// certificate. A single policy in front of all would let them bypass a site that requires one.
func withRequestingPolicies(policies caddytls.ConnectionPolicies) (all caddytls.ConnectionPolicies) {
	for _, original := range policies {
		if auth := original.ClientAuthentication; auth == nil || !auth.Active() {
			all = append(all, requestingTwin(*original))
		}
		all = append(all, original)
	}
	return all
}

func requestingTwin(twin caddytls.ConnectionPolicy) *caddytls.ConnectionPolicy {
	matchers := caddy.ModuleMap{requestMTLSName: json.RawMessage("{}")}
	maps.Copy(matchers, twin.MatchersRaw)
	twin.MatchersRaw = matchers
	twin.ALPN = slices.Clone(twin.ALPN) // Caddy removes disabled protocols in place
	twin.ClientAuthentication = &caddytls.ClientAuthentication{Mode: "request"}
	return &twin
}

// WrapListener leaves alone a plain HTTP server, to which a global servers block also applies.
func (w *RequestMTLS) WrapListener(l net.Listener) net.Listener {
	if w.plainHTTP {
		return l
	}
	return clienthello.Watch(l)
}

// UnmarshalCaddyfile reads the wrapper, which has no options:
//
//	listener_wrappers {
//		request_mtls
//		tls
//	}
func (*RequestMTLS) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if d.NextArg() || d.NextBlock(0) {
		return d.Err("request_mtls takes no arguments or options; name the certificates to trust with client_cert in web_bot_auth")
	}
	return nil
}

// MatchRequestMTLS matches a handshake in which the request_mtls listener wrapper saw the flag.
// The wrapper adds it to connection policies by itself.
type MatchRequestMTLS struct{}

// CaddyModule returns the Caddy module information.
func (MatchRequestMTLS) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "tls.handshake_match." + requestMTLSName, New: func() caddy.Module { return new(MatchRequestMTLS) }}
}

// Match reports whether the client set the flag.
func (MatchRequestMTLS) Match(hello *tls.ClientHelloInfo) bool {
	return clienthello.RequestsMTLS(hello.Conn)
}

var (
	_ caddy.Provisioner          = (*RequestMTLS)(nil)
	_ caddy.ListenerWrapper      = (*RequestMTLS)(nil)
	_ caddyfile.Unmarshaler      = (*RequestMTLS)(nil)
	_ caddytls.ConnectionMatcher = MatchRequestMTLS{}
)
