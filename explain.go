package webbotauth

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/dryrun"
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

var errNoHandler = errors.New("the request reaches no web_bot_auth handler in this config; check its host, its path and whether it came over HTTPS")

// dryRun gives a request to the handlers of a config, as of the given time. They are provisioned and
// routed to as in a server, so the outcome cannot drift from the server's.
func dryRun(file, adapter string, r *http.Request, at time.Time) (*explain.Run, error) {
	config, err := dryrun.Load(file, adapter)
	if err != nil {
		return nil, err
	}
	k, err := keystoreOf(config.Context)
	if err != nil {
		return nil, err
	}
	defer k.store.Close()
	var fetches sync.WaitGroup
	for _, h := range k.handlers {
		h.verifier = h.verifier.DryRun(at)
		if h.robots != nil {
			fetches.Go(func() { h.robots.Get(r.Context()) }) // a server does this when it starts
		}
	}
	fetches.Wait()
	for served := range config.Serve(r) {
		if res := resultOf(served); res != nil {
			run := explain.NewRun(res.handler.verifier.Trace(served, &res.history), k.store)
			run.Verdict, run.Decision = *res.verdict, *res.decision
			return run, nil
		}
	}
	return nil, errNoHandler
}

var (
	_ caddyfile.Unmarshaler       = (*Explainer)(nil)
	_ caddyhttp.MiddlewareHandler = (*Explainer)(nil)
)
