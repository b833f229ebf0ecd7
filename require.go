package webbotauth

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

func (p *policy) setRequire(entries []string) (err error) {
	if len(entries) == 0 {
		return nil
	}
	if p.require, err = parseSelector(entries); err != nil {
		return err
	}
	for _, name := range p.require.names {
		if !p.hasName(name) {
			return fmt.Errorf("this handler has no agent, key or client_cert named %q; for a built-in agent, add catalog", name)
		}
	}
	for _, url := range p.require.urls {
		switch {
		case p.verifier.Listed[url.ID] != nil:
		case !p.discover && p.registries == nil:
			return fmt.Errorf("this handler cannot verify %s; add an agent line for it", url.ID)
		case p.discover && url.String() != url.ID:
			return fmt.Errorf("with discover, %s would be admitted with any other query too; add an agent line for it", url)
		}
	}
	return nil
}

func (p *policy) admits(v *verifier.Verdict) bool {
	return p.require == nil || (v.Verified() && p.require.selects(v.Name, v.Agent))
}

// exempt lets through a fetch of the site's own key directory, since verifiers do not sign those.
// It drops any query, on which an application behind a fallback route would act.
func exempt(r *http.Request) bool {
	m := asArrived(r)
	if m.Path() != agents.WellKnownPath || (m.Method != http.MethodGet && m.Method != http.MethodHead) {
		return false
	}
	r.URL.RawQuery = ""
	r.RequestURI = r.URL.RequestURI()
	return true
}

// refuse answers 403, unless the sender may be one that would be admitted and can act on more.
func (h *Handler) refuse(w http.ResponseWriter, r *http.Request, v *verifier.Verdict) error {
	if r.ProtoMajor == 1 && v.Reason == verifier.Busy {
		w.Header().Set("Connection", "close") // or net/http would wait for the rest of a stalled body before it answers
	}
	status := http.StatusForbidden
	if h.policy.require.selects(v.Claim.Name, v.Claim.Agent) {
		switch v.Reason {
		case verifier.Replayed:
			status = http.StatusTooManyRequests
		case verifier.BodyTooLarge:
			status = http.StatusRequestEntityTooLarge
		case verifier.DirectoryUnavailable, verifier.Busy, verifier.ReplayStoreUnavailable:
			status = http.StatusServiceUnavailable
			w.Header().Set("Retry-After", "30")
		default:
		}
	}
	if status == http.StatusForbidden || status == http.StatusTooManyRequests {
		accept := h.policy.challenge.of(r)
		if h.policy.wantsNonce(v.Claim) {
			accept = h.policy.challenge.withNonce(r, rand.Text())
		}
		w.Header().Set("Accept-Signature", accept)
	}
	if status == http.StatusServiceUnavailable && !h.errorRoutes {
		// Caddy would answer the same, but also log each request as an error, with its unspent signature.
		w.WriteHeader(status)
		return nil
	}
	return caddyhttp.Error(status, refusal{v})
}

// hasErrorRoutes reports whether an error of the handler being provisioned would reach any route.
func hasErrorRoutes(ctx caddy.Context, s *server) bool {
	return (s.Errors != nil && len(s.Errors.Routes) > 0) || slices.ContainsFunc(ctx.Modules(), func(m caddy.Module) bool {
		subroute, ok := m.(*caddyhttp.Subroute)
		return ok && subroute.Errors != nil
	})
}

// refusal formats its text only if something asks for it.
type refusal struct{ verdict *verifier.Verdict }

func (r refusal) Error() string {
	switch v := r.verdict; {
	case v.Verified():
		return "web_bot_auth: this bot is not admitted here"
	case v.Failed():
		return "web_bot_auth: " + string(v.Reason)
	}
	return "web_bot_auth: only verified bots are admitted here"
}
