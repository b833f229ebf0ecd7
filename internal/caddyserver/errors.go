package caddyserver

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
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
	if s.wrapped || s.Errors == nil || len(s.Errors.Routes) == 0 {
		return
	}
	// Caddy provisions the routes first, then the error routes, and the named routes last.
	switch {
	case unprovisioned(s.Routes):
		s.Errors.Routes, s.wrapped = prepend(handler, s.Errors.Routes), true
	case !unprovisioned(s.Errors.Routes):
		s.wrapErrorSubroutes(handler)
		s.wrapped = true
	}
}

// wrapErrorSubroutes is for error routes that Caddy has compiled already. A subroute, as every
// handle_errors block is, can still be changed, since it is compiled for each request.
func (s *Server) wrapErrorSubroutes(handler caddyhttp.MiddlewareHandler) {
	for _, route := range s.Errors.Routes {
		for _, candidate := range route.Handlers {
			if subroute, ok := candidate.(*caddyhttp.Subroute); ok {
				subroute.Routes = prepend(handler, subroute.Routes)
				_ = subroute.Routes[0].ProvisionHandlers(s.ctx, nil) // it has no module to load
			}
		}
	}
}

// WrapSubrouteErrors puts a handler in front of the error routes of each subroute around the module
// that is being provisioned, unless it is there already. Only a JSON config can have such routes.
func WrapSubrouteErrors(ctx caddy.Context, handler caddyhttp.MiddlewareHandler) {
	for _, module := range ctx.Modules() {
		subroute, ok := module.(*caddyhttp.Subroute)
		if !ok || subroute.Errors == nil || len(subroute.Errors.Routes) == 0 || !unprovisioned(subroute.Routes) {
			continue
		}
		if !slices.Contains(subroute.Errors.Routes[0].Handlers, handler) {
			subroute.Errors.Routes = prepend(handler, subroute.Errors.Routes)
		}
	}
}

// unprovisioned reports whether Caddy has yet to finish any of the routes, whose JSON it then drops.
func unprovisioned(routes caddyhttp.RouteList) bool {
	// The last route is the last to be finished, so the search usually ends at once.
	for _, route := range slices.Backward(routes) {
		if route.HandlersRaw != nil {
			return true
		}
	}
	return false
}

func prepend(handler caddyhttp.MiddlewareHandler, routes caddyhttp.RouteList) caddyhttp.RouteList {
	return slices.Insert(routes, 0, caddyhttp.Route{Handlers: []caddyhttp.MiddlewareHandler{handler}})
}

// StatusOf returns the status with which Caddy answers an error.
func StatusOf(err error) int {
	handlerErr, _ := errors.AsType[caddyhttp.HandlerError](err)
	return cmp.Or(handlerErr.StatusCode, http.StatusInternalServerError)
}

// FailSigned logs and answers a signed request's error as Caddy would, but leaves out the signature,
// which a reader of the log could replay. Caddy copies a request for its logs before any handler
// runs, so the only way to keep that header out is not to return the error.
func (s *Server) FailSigned(w http.ResponseWriter, r *http.Request, err error, status int) {
	logged := r.Clone(r.Context())
	logged.Method, logged.RequestURI = s.Original(r)
	logged.Header.Set("Signature", "REDACTED")
	request := caddyhttp.LoggableHTTPRequest{Request: logged, ShouldLogCredentials: s.Logs != nil && s.Logs.ShouldLogCredentials}
	handlerErr, _ := errors.AsType[caddyhttp.HandlerError](err)
	s.errorLog.Error(cmp.Or(handlerErr.Err, err).Error(),
		zap.Object("request", request), zap.Int("status", status), zap.String("err_id", handlerErr.ID), zap.String("err_trace", handlerErr.Trace))
	w.WriteHeader(status)
}
