package caddyserver

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// maxRouteDepth ends the search in named routes that invoke each other.
const maxRouteDepth = 16

// FindHandler returns the first handler of type H on the routes that the request matches. It runs
// only matchers, and no handler.
func FindHandler[H caddyhttp.MiddlewareHandler](s *Server, r *http.Request) (handler H, found bool) {
	var search func(routes caddyhttp.RouteList, depth int) bool
	groups := map[string]bool{}
	search = func(routes caddyhttp.RouteList, depth int) bool {
		for _, route := range routes {
			if match, err := route.MatcherSets.AnyMatchWithError(r); err != nil || !match || groups[route.Group] {
				continue
			}
			groups[route.Group] = route.Group != ""
			for _, candidate := range route.Handlers {
				if handler, found = candidate.(H); found || (depth < maxRouteDepth && search(s.routesOf(candidate), depth+1)) {
					return true
				}
			}
			if route.Terminal {
				break
			}
		}
		return false
	}
	search(s.Routes, 0)
	return handler, found
}

func (s *Server) routesOf(handler caddyhttp.MiddlewareHandler) caddyhttp.RouteList {
	switch handler := handler.(type) {
	case *caddyhttp.Subroute:
		return handler.Routes
	case *caddyhttp.Invoke:
		if route := s.NamedRoutes[handler.Name]; route != nil {
			return caddyhttp.RouteList{*route}
		}
	}
	return nil
}
