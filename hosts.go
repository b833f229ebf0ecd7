package webbotauth

import (
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// hostSet matches as Caddy's host matcher does, in constant time for plain names.
type hostSet struct {
	all      bool // `authority *`
	exact    map[string]bool
	patterns caddyhttp.MatchHost
}

// parseAuthority reads the arguments of the authority option.
func parseAuthority(hosts []string) (set hostSet, err error) {
	for _, host := range hosts {
		if host == "*" {
			set.all = true
			continue
		}
		name, _ := strings.CutPrefix(host, "*.")
		normal, err := agents.NormalHost(strings.Trim(name, "[]"))
		if err != nil {
			return set, fmt.Errorf("%w; give it without a scheme or port", err)
		}
		set.add(strings.TrimSuffix(host, name) + normal)
	}
	return set, nil
}

func (s *hostSet) add(host string) {
	if strings.ContainsAny(host, "*{") {
		s.patterns = append(s.patterns, host)
		return
	}
	if s.exact == nil {
		s.exact = map[string]bool{}
	}
	s.exact[host] = true
}

// names reports whether a name or a pattern matches host, which is in lower case and has no port.
func (s *hostSet) names(r *http.Request, host string) bool {
	if s.exact[host] || s.patterns == nil {
		return s.exact[host]
	}
	match, _ := s.patterns.MatchWithError((&http.Request{Host: host}).WithContext(r.Context())) // it has no errors
	return match
}

// server is what all handlers on one HTTP server need to know of it.
type server struct {
	*caddyhttp.Server
	hosts    hostSet // of its top-level routes: the site addresses
	logs     bool
	tracking sync.Once
}

// serverOf returns the server whose routes ctx is provisioning.
func (k *Keystore) serverOf(ctx caddy.Context) *server {
	caddyServer, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return &server{Server: &caddyhttp.Server{}}
	}
	if s, ok := k.servers[caddyServer]; ok {
		return s
	}
	s := &server{Server: caddyServer, logs: caddyServer.Logs != nil}
	for _, route := range caddyServer.Routes {
		for _, set := range route.MatcherSets {
			for _, matcher := range set {
				if hosts, ok := matcher.(*caddyhttp.MatchHost); ok {
					for _, host := range *hosts {
						s.hosts.add(host)
					}
				}
			}
		}
	}
	k.servers[caddyServer] = s
	return s
}
