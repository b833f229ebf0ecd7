package webbotauth

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/explain"
)

func init() {
	caddy.RegisterModule(Explainer{})
	httpcaddyfile.RegisterHandlerDirective("web_bot_auth_explain", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		e := new(Explainer)
		return e, e.UnmarshalCaddyfile(h.Dispenser)
	})
	// Behind any password, but before the request's headers are changed.
	httpcaddyfile.RegisterDirectiveOrder("web_bot_auth_explain", httpcaddyfile.Before, "request_header")
}

// Explainer is a debug endpoint. It answers with the verdict of the web_bot_auth handler that ran
// before it, each check, the signature base and the likely cause of a failure: as HTML to a
// browser, and as JSON otherwise. It shows no name, operator or purpose from the config.
type Explainer struct{}

// CaddyModule returns the Caddy module information.
func (Explainer) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.web_bot_auth_explain", New: func() caddy.Module { return new(Explainer) }}
}

// UnmarshalCaddyfile reads the directive:
//
//	web_bot_auth_explain [<matcher>]
func (*Explainer) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if d.NextArg() || d.NextBlock(0) {
		return d.Err("web_bot_auth_explain takes only a matcher, such as /explain; its rules are those of web_bot_auth")
	}
	return nil
}

// ServeHTTP answers every request that reaches it.
func (*Explainer) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	w.Header().Set("Cache-Control", "no-store")
	res := resultOf(r)
	if res == nil {
		http.Error(w, "web_bot_auth_explain has no verdict to explain: add web_bot_auth to this site, before it", http.StatusInternalServerError)
		return nil
	}
	// With the same history, the request is no replay of itself and its body is not read again.
	trace := res.handler.verifier.Trace(r, &res.history)
	return explain.ForSender(trace, res.verdict).Serve(w, r)
}

var (
	_ caddyfile.Unmarshaler       = (*Explainer)(nil)
	_ caddyhttp.MiddlewareHandler = (*Explainer)(nil)
)
