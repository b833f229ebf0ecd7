package webbotauth

import (
	"bytes"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyserver"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddysign"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/private"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// enforce acts on the verdict. It all happens here, so that no route can come between a verdict and
// the site's rules.
func (h *Handler) enforce(w http.ResponseWriter, r *http.Request, res *result, next caddyhttp.Handler) error {
	if h.ForwardAuth {
		return h.answerSubrequest(w, r, res)
	}
	if h.identity != nil {
		// This comes first, since an error route may pass a refused request upstream.
		h.identity.replace(r, res.verdict)
	}
	if tooEarly(r, res.verdict) {
		return refuseEarlyData(w)
	}
	if h.rules == nil {
		return h.pass(w, r, res.verdict, next)
	}
	return h.applyRules(w, r, res, next)
}

func (h *Handler) applyRules(w http.ResponseWriter, r *http.Request, res *result, next caddyhttp.Handler) error {
	method, target, _ := h.verifier.Target(r)
	if h.decide(r, res, method, target) {
		if directory := h.directoryFor(r, method, target); directory != nil {
			res.decision = allowed
			return directory.ServeHTTP(w, r, next)
		}
		return h.refuse(w, r, res)
	}
	if h.robots != nil && access.IsRobotsTxt(method, target) && h.serveRobots(w, r) {
		return nil
	}
	return h.pass(w, r, res.verdict, next)
}

var errTooEarly = errors.New("web_bot_auth: a bot's request must be sent again after the TLS handshake")

func refuseEarlyData(w http.ResponseWriter) error {
	w.Header().Set("Cache-Control", "no-store")
	return caddyhttp.Error(http.StatusTooEarly, errTooEarly)
}

// tooEarly reports whether the request could not be verified only because it came as early data.
// Its nonce is unspent, and a client that sends early data must retry after a 425 (RFC 8470).
func tooEarly(r *http.Request, v *verifier.Verdict) bool {
	return (v.Reason == reason.Unsupported || v.Reason == reason.UnknownClient) && site.IsEarlyData(r)
}

// decide applies require, block, robots and limit, and reports whether the request is refused.
func (h *Handler) decide(r *http.Request, res *result, method, target string) (refused bool) {
	request := access.Request{Verdict: res.verdict, Method: method, Target: target, Client: func() netip.Addr { return h.verifier.ClientAddr(r) }}
	if lines := r.Header["User-Agent"]; len(lines) > 0 {
		request.UserAgent = lines[0]
	}
	decision := h.rules.Require(&request)
	if decision.Status == 0 {
		decision = h.rules.Decide(&request)
	}
	if decision.Status == 0 && decision.Action == "" {
		return false
	}
	res.decision = new(decision)
	if h.server.Logs != nil {
		logResult(r, res)
	}
	return decision.Status != 0
}

// directoryFor returns the web_bot_auth_directory that would answer the request, or nil. Verifiers
// do not sign their fetches of a key directory, so those must not be refused. They are given
// straight to that handler, and so reach nothing else.
func (h *Handler) directoryFor(r *http.Request, method, target string) *caddysign.Directory {
	if !httpsig.IsGetOrHead(method) || (&httpsig.Message{Target: target}).Path() != agents.WellKnownPath {
		return nil
	}
	directory, _ := caddyserver.FindHandler[*caddysign.Directory](h.server, r)
	return directory
}

// serveRobots answers with the robots.txt that is enforced, and reports whether there is one.
func (h *Handler) serveRobots(w http.ResponseWriter, r *http.Request) bool {
	if status := h.robots.Status(); status.Value == nil && status.Err == nil {
		h.robots.Get(r.Context()) // the first fetch is still under way
	}
	text, loaded := h.rules.RobotsTxt()
	if loaded {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(text))
	}
	return loaded
}

// pass gives the request to the next handler, and keeps a verified bot's copy out of shared caches.
func (h *Handler) pass(w http.ResponseWriter, r *http.Request, v *verifier.Verdict, next caddyhttp.Handler) error {
	if v.Method == "" {
		h.challenge(w, r)
		return next.ServeHTTP(w, r)
	}
	if v.Method == verifier.BySignature {
		varyBySignature(w.Header())
	}
	if h.SharedCache {
		return next.ServeHTTP(w, r)
	}
	if earlier := caddyserver.OutermostWrapper(w); earlier != nil {
		earlier.ResponseWriter = &private.Writer{ResponseWriter: earlier.ResponseWriter}
	}
	writer := &private.Writer{ResponseWriter: w}
	defer writer.Finish()
	return next.ServeHTTP(writer, r)
}

func varyBySignature(header http.Header) {
	if lines := header["Vary"]; lines == nil {
		header["Vary"] = []string{"Signature"}
	} else if !slices.Contains(lines, "Signature") {
		header["Vary"] = append(lines, "Signature")
	}
}

func (h *Handler) challenge(w http.ResponseWriter, r *http.Request) {
	if h.Challenge {
		w.Header().Set("Accept-Signature", h.verifier.AcceptSignature(r))
	}
}

// refuse returns an error, so that handle_errors can give the refusal a body.
func (h *Handler) refuse(w http.ResponseWriter, r *http.Request, res *result) error {
	header, decision := w.Header(), res.decision
	header.Set("Cache-Control", "no-store")
	if r.ProtoMajor == 1 && r.ContentLength != 0 && (res.verdict.Reason == reason.Busy || res.verdict.Reason == reason.Replayed) {
		header.Set("Connection", "close") // or net/http would wait for the rest of a stalled body before it answers
	}
	if decision.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(int(decision.RetryAfter/time.Second)))
	}
	if decision.AskSignature {
		header.Set("Accept-Signature", h.verifier.AcceptSignatureWithNonce(r, res.verdict.Claim))
	}
	if decision.Status == http.StatusServiceUnavailable && !h.errorRoutes {
		w.WriteHeader(decision.Status) // Caddy would answer the same, but also log each request as an error
		return nil
	}
	return caddyhttp.Error(decision.Status, refusal{res.verdict, decision.Action})
}

// refusal formats its text only if something asks for it.
type refusal struct {
	verdict *verifier.Verdict
	action  access.Action
}

func (r refusal) Error() string {
	switch {
	case r.action == access.Blocked:
		return "web_bot_auth: this bot is blocked here"
	case r.action == access.Disallowed:
		return "web_bot_auth: robots.txt disallows this path"
	case r.action == access.Limited:
		return "web_bot_auth: too many requests"
	case r.verdict.Verified():
		return "web_bot_auth: this bot is not admitted here"
	case r.verdict.Reason != "":
		return "web_bot_auth: " + string(r.verdict.Reason)
	}
	return "web_bot_auth: only verified bots are admitted here"
}
