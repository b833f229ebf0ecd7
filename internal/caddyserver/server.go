// Package caddyserver tells the verifier what a Caddy HTTP server knows: its hosts, its trusted
// proxies, and how each request arrived.
package caddyserver

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
)

// Server is what all handlers on one HTTP server need to know of it. It is a verifier.Server.
type Server struct {
	*caddyhttp.Server

	// These are the hosts of its top-level routes, which are the site addresses.
	hosts    map[string]bool
	patterns caddyhttp.MatchHost
	// unguarded are the TLS policies that make a certificate for any name that a client asks for.
	unguarded []*caddytls.AutomationPolicy

	proxies  proxies
	errorLog *zap.Logger
	// proxyProtocol is set by the first connection that speaks it.
	proxyProtocol atomic.Bool

	// These follow the provisioning of the routes.
	ctx      caddy.Context
	wrapped  bool
	route    int
	handlers map[string]int
}

// servers maps each *caddyhttp.Server of a live config to its *Server.
var servers sync.Map

// Of returns the server whose routes ctx is provisioning.
func Of(ctx caddy.Context) (*Server, error) {
	caddyServer, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return None(), nil
	}
	if s, ok := servers.Load(caddyServer); ok {
		return s.(*Server), nil
	}
	tlsApp, err := ctx.App("tls")
	if err != nil {
		return nil, err
	}
	s := newServer(caddyServer)
	s.ctx = ctx
	s.unguarded = unguardedPolicies(tlsApp.(*caddytls.TLS))
	s.errorLog = ctx.Logger(new(caddyhttp.App)).Named("log.error")
	s.RegisterConnContext(s.withProxyProtocol)
	servers.Store(caddyServer, s)
	context.AfterFunc(ctx, func() { servers.Delete(caddyServer) })
	return s, nil
}

func newServer(caddyServer *caddyhttp.Server) *Server {
	s := &Server{Server: caddyServer, errorLog: zap.NewNop(), hosts: map[string]bool{}, handlers: map[string]int{}}
	for i := range s.Routes {
		for _, host := range hostsOf(&s.Routes[i]) {
			if strings.ContainsAny(host, "*{") {
				s.patterns = append(s.patterns, host)
			} else {
				s.hosts[host] = true
			}
		}
	}
	return s
}

func hostsOf(route *caddyhttp.Route) (hosts []string) {
	for _, set := range route.MatcherSets {
		for _, matcher := range set {
			if list, ok := matcher.(*caddyhttp.MatchHost); ok {
				hosts = append(hosts, *list...)
			}
		}
	}
	return hosts
}

func unguardedPolicies(tls *caddytls.TLS) (policies []*caddytls.AutomationPolicy) {
	if tls.Automation == nil || tls.Automation.OnDemand != nil {
		return nil // Caddy asks for permission whenever on_demand_tls is configured
	}
	for _, policy := range tls.Automation.Policies {
		if policy.OnDemand {
			policies = append(policies, policy)
		}
	}
	return policies
}

// currentRoute returns the top-level route that is being provisioned, or nil once all have been.
func (s *Server) currentRoute() *caddyhttp.Route {
	// Caddy provisions the routes in order, and drops each one's JSON when it is done.
	for ; s.route < len(s.Routes); s.route++ {
		if s.Routes[s.route].HandlersRaw != nil {
			return &s.Routes[s.route]
		}
	}
	return nil
}

// SiteHosts returns the addresses of the site that is being provisioned. A catch-all site has none.
func (s *Server) SiteHosts() []string {
	if route := s.currentRoute(); route != nil {
		return hostsOf(route)
	}
	return nil
}

// HandlerKey names the handler that is being provisioned by its site and its place there, so that
// the same handler has the same name after a reload that adds or removes other sites.
func (s *Server) HandlerKey() string {
	names := s.SiteHosts()
	if names == nil {
		names = s.Listen
	}
	site := strings.Join(slices.Sorted(slices.Values(names)), " ")
	s.handlers[site]++
	return fmt.Sprint(site, " #", s.handlers[site])
}

// Serves reports whether a site address names the host, or Caddy holds a certificate for it that a
// client could not have had made just by asking.
func (s *Server) Serves(r *http.Request, host string) bool {
	if s.hosts[host] {
		return true
	}
	if s.patterns != nil {
		if match, _ := s.patterns.MatchWithError((&http.Request{Host: host}).WithContext(r.Context())); match { // it has no errors
			return true
		}
	}
	return r.TLS != nil && host != "" && !s.certifiesOnRequest(host) && len(caddytls.AllMatchingCertificates(host)) > 0
}

func (s *Server) certifiesOnRequest(host string) bool {
	return slices.ContainsFunc(s.unguarded, func(policy *caddytls.AutomationPolicy) bool {
		subjects := policy.Subjects()
		return len(subjects) == 0 || slices.ContainsFunc(subjects, func(subject string) bool { return certmagic.MatchWildcard(host, subject) })
	})
}

// Original returns the method and the target from before any rewrite.
func (*Server) Original(r *http.Request) (method, target string) {
	if original, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		return original.Method, original.RequestURI
	}
	return r.Method, r.RequestURI
}

// IsSite reports whether a URL leads to the site that is being provisioned.
func (s *Server) IsSite(u *url.URL) bool {
	if !slices.Contains(s.SiteHosts(), strings.ToLower(u.Hostname())) {
		return false
	}
	return u.Port() == "" || slices.ContainsFunc(s.Listen, func(listen string) bool { return strings.HasSuffix(listen, ":"+u.Port()) })
}

// None returns a server that has no hosts and trusts no proxy, for checking a config.
func None() *Server { return newServer(&caddyhttp.Server{}) }
