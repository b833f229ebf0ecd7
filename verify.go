package webbotauth

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// resultVar is a request variable, because those survive into handle_errors and context values do not.
const resultVar = "web_bot_auth.result"

// result is what the handlers have made of a request. The last one's verdict stands.
type result struct {
	handler *Handler
	verdict *verifier.Verdict
	// outcome holds the verdict, unless that is unsigned.
	outcome *outcome
	// decision is that of the last rule which objected to the request, or else allowed.
	decision *access.Decision
	history  verifier.History
	// took is the time spent on a signature or a certificate.
	took time.Duration
}

// These describe most requests. They are shared, and never changed.
var (
	unsigned = &verifier.Verdict{}
	allowed  = &access.Decision{}
)

// resultOf returns nil if no handler has run.
func resultOf(r *http.Request) *result {
	res, _ := caddyhttp.GetVar(r.Context(), resultVar).(*result)
	return res
}

// attachResult returns the request's result, which the first handler makes and publishes as placeholders.
func attachResult(r *http.Request) (res *result, first bool) {
	ctx := r.Context()
	vars := ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
	if res, ok := vars[resultVar].(*result); ok {
		return res, false
	}
	res = &result{verdict: unsigned, decision: allowed}
	vars[resultVar] = res
	ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Map(res.placeholder)
	return res, true
}

// epoch lets durations be taken from the monotonic clock alone, at half the cost of time.Now.
var epoch = time.Now()

// verify gives the request this handler's verdict.
func (h *Handler) verify(r *http.Request, res *result) {
	signed := len(r.Header["Signature-Input"]) > 0
	timed := signed || (len(h.ClientCerts) > 0 && r.TLS != nil && len(r.TLS.PeerCertificates) > 0)
	var start time.Duration
	if timed {
		start = time.Since(epoch)
	}
	var verdict verifier.Verdict
	h.verifier.VerifyInto(&verdict, r, &res.history)
	if timed {
		res.took += time.Since(epoch) - start
	}
	res.handler, res.verdict = h, unsigned
	if verdict.Method != "" || verdict.Reason != "" {
		res.outcome = h.keystore.process.stats.outcomeOf(&verdict)
		res.verdict = &res.outcome.verdict
	}
	if h.server.Logs != nil && (res.verdict != unsigned || signed || r.Header["Signature"] != nil || h.ForwardAuth) {
		logResult(r, res)
	}
}
