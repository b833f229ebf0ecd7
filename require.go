package webbotauth

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// selector picks bots by name or URL.
type selector struct {
	all   bool
	names []string
	urls  []agents.URL
}

func parseSelector(entries []string) (*selector, error) {
	s := &selector{all: len(entries) == 0}
	for _, entry := range entries {
		switch {
		case entry == "*":
			s.all = true
		case agents.IsURL(entry):
			url, err := agents.Parse(entry)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", entry, err)
			}
			s.urls = append(s.urls, url)
		default:
			s.names = append(s.names, entry)
		}
	}
	return s, nil
}

func (s *selector) selects(name, agent string) bool {
	return s.all || (name != "" && slices.Contains(s.names, name)) ||
		slices.ContainsFunc(s.urls, func(u agents.URL) bool { return u.ID == agent })
}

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

// wantsNonce reports whether the sender may need one. Before it has signed, it may be any agent.
func (p *policy) wantsNonce(claim verifier.Claim) bool {
	if agent := p.verifier.Listed[claim.Agent]; agent != nil {
		return cmp.Or(agent.Nonce, p.verifier.Nonce) == verifier.NonceRequired
	}
	return p.verifier.Nonce == verifier.NonceRequired || p.agentNeedsNonce
}

// challenge is a handler's Accept-Signature.
type challenge struct{ withBody, withoutBody signatureRequest }

type signatureRequest struct {
	components []httpsig.Component
	field      string
}

func newChallenge(required []httpsig.Component) challenge {
	all := []httpsig.Component{httpsig.MustComponent("@authority"), httpsig.MustComponent(`signature-agent;key="sig1"`)}
	for _, c := range required {
		if !slices.ContainsFunc(all, c.Equal) {
			all = append(all, c)
		}
	}
	noDigest := slices.DeleteFunc(slices.Clone(all), httpsig.Component.IsDigest)
	return challenge{signatureRequest{all, acceptSignature(all, "")}, signatureRequest{noDigest, acceptSignature(noDigest, "")}}
}

func acceptSignature(components []httpsig.Component, nonce string) string {
	field, _ := httpsig.Accept("sig1", components, verifier.Tag, nonce) // parsed components serialise
	return field
}

func (c *challenge) request(r *http.Request) *signatureRequest {
	// An HTTP/3 GET has an unknown length too.
	if r.ContentLength > 0 || (r.ContentLength < 0 && r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return &c.withBody
	}
	return &c.withoutBody
}

func (c *challenge) of(r *http.Request) string { return c.request(r).field }

// withNonce is for refusals only, as other responses may be cached. RFC 9421 has no way to ask for
// a nonce but to supply one.
func (c *challenge) withNonce(r *http.Request, nonce string) string {
	return acceptSignature(c.request(r).components, nonce)
}
