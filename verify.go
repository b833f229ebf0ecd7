package webbotauth

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// resultVar is a request variable, because those survive into handle_errors and context values do not.
const resultVar = "web_bot_auth.result"

// result is what the last handler to run made of a request.
type result struct {
	handler *Handler
	verdict *verifier.Verdict
	history verifier.History
}

// resultOf returns nil if no handler has run.
func resultOf(r *http.Request) *result {
	res, _ := caddyhttp.GetVar(r.Context(), resultVar).(*result)
	return res
}

// unsigned is the verdict of most requests. It is shared, and never changed.
var unsigned = &verifier.Verdict{}

// verify gives the request its verdict, and publishes that to placeholders, metrics and the log.
func (h *Handler) verify(r *http.Request) *verifier.Verdict {
	ctx := r.Context()
	vars := ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
	res, ok := vars[resultVar].(*result)
	if !ok {
		res = &result{}
		vars[resultVar] = res
		ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Map(res.placeholder)
	}
	res.handler, res.verdict = h, unsigned

	hasSignature, hasCertificate := len(r.Header["Signature-Input"]) > 0, h.policy.wantsCertificate(r)
	if !hasSignature && !hasCertificate {
		h.keystore.stats.unsigned.Add(1)
		return unsigned
	}

	start := time.Now()
	var verdict verifier.Verdict
	if hasSignature {
		verdict = h.policy.verifier.Verify(h.describe(r, &res.history, start))
		h.site.warnOnce(h.logger, r, verdict.Reason)
	}
	if hasCertificate && !verdict.Verified() {
		// A signature's failure says more than a certificate's, and any success more than either.
		if byCertificate := h.policy.verifyCertificate(r, start); byCertificate.Verified() || !verdict.Failed() {
			verdict = byCertificate
		}
	}
	res.verdict = &verdict
	h.keystore.stats.record(&verdict, time.Since(start))
	if h.site.server.logs {
		logVerdict(r, &verdict)
	}
	return &verdict
}

// describe puts a Caddy request in the verifier's terms.
func (h *Handler) describe(r *http.Request, history *verifier.History, now time.Time) *verifier.Request {
	request := &verifier.Request{HTTP: r, History: history, Now: now}
	request.Message, request.Site = h.site.receive(r)
	if h.Discover {
		client, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
		request.Client, _ = netip.ParseAddr(client) // a Unix socket's peer has none
	}
	return request
}
