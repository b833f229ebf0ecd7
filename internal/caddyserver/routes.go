package caddyserver

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// HasErrorRoutes reports whether an error of the handler being provisioned would reach any route.
func (s *Server) HasErrorRoutes(ctx caddy.Context) bool {
	return (s.Errors != nil && len(s.Errors.Routes) > 0) || slices.ContainsFunc(ctx.Modules(), func(m caddy.Module) bool {
		subroute, ok := m.(*caddyhttp.Subroute)
		return ok && subroute.Errors != nil
	})
}

// WrapErrorRoutes puts a handler in front of the server's error routes, which write to the client
// without passing the handlers of the request's own route. Only the first call has an effect.
func (s *Server) WrapErrorRoutes(handler caddyhttp.MiddlewareHandler) {
	// Caddy provisions the error routes after the others, and then they must stay as they are.
	if s.wrapped || s.Errors == nil || len(s.Errors.Routes) == 0 || s.currentRoute() == nil {
		return
	}
	s.wrapped = true
	s.Errors.Routes = slices.Insert(s.Errors.Routes, 0, caddyhttp.Route{Handlers: []caddyhttp.MiddlewareHandler{handler}})
}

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
