package webbotauth

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// values are the placeholders that are text. The access log has them too.
var values = []struct {
	name string
	of   func(*result) string
}{
	{"status", func(res *result) string { return string(res.verdict.Status()) }},
	{"reason", func(res *result) string { return string(res.verdict.Reason) }},
	{"name", func(res *result) string { return res.verdict.Name }},
	{"agent", func(res *result) string { return res.verdict.Agent }},
	{"domain", func(res *result) string { return res.verdict.Domain }},
	{"keyid", func(res *result) string { return res.verdict.KeyID }},
	{"operator", func(res *result) string { return res.verdict.Operator }},
	{"purpose", func(res *result) string { return res.verdict.Purpose }},
	{"use", func(res *result) string { return res.verdict.Use }},
	{"method", func(res *result) string { return string(res.verdict.Method) }},
	{"claimed", func(res *result) string { return res.verdict.Claim.Name }},
	{"action", func(res *result) string { return string(res.decision.Action) }},
}

// placeholder is a [caddy.ReplacerFunc]. One provider costs a tenth of setting each value.
func (res *result) placeholder(key string) (any, bool) {
	name, ok := strings.CutPrefix(key, "http.webbotauth.")
	if !ok {
		return nil, false
	}
	if name == "verified" {
		return res.verdict.Verified(), true
	}
	for _, value := range values {
		if value.name == name {
			return value.of(res), true
		}
	}
	return nil, false
}

// logResult adds the result to the request's access-log entry, as it will be when that is written.
func logResult(r *http.Request, res *result) {
	if extra, ok := r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
		extra.Set(zap.Object("web_bot_auth", &logEntry{r, res}))
	}
}

type logEntry struct {
	request *http.Request
	*result
}

// MarshalLogObject implements [zapcore.ObjectMarshaler].
func (e *logEntry) MarshalLogObject(entry zapcore.ObjectEncoder) error {
	r, verdict, verifier := e.request, e.verdict, e.handler.verifier
	entry.AddBool("verified", verdict.Verified())
	for _, value := range values {
		entry.AddString(value.name, value.of(e.result))
	}
	entry.AddString("claimed_agent", verdict.Claim.Agent)
	var purpose, client string
	if bot := verifier.Bot(verdict.Claim.Name); bot != nil {
		purpose = bot.Purpose
	}
	entry.AddString("claimed_purpose", purpose)
	if verdict == unsigned && (r.Header["Signature-Input"] != nil || r.Header["Signature"] != nil) {
		entry.AddString("detail", `no signature in Signature-Input has tag="web-bot-auth"`)
	} else {
		entry.AddString("detail", verdict.Detail)
	}
	entry.AddString("rule", e.decision.Rule)
	entry.AddBool("refused", e.decision.Status != 0)
	if addr := verifier.ClientAddr(r); addr.IsValid() {
		client = addr.String()
	}
	entry.AddString("client", client)
	if method, target, described := verifier.Target(r); described && e.handler.ForwardAuth {
		entry.AddString("host", e.handler.hostOf(r))
		entry.AddString("uri", target)
		entry.AddString("request_method", method)
	}
	return nil
}

// hostOf returns the host of the request that the verdict is about.
func (h *Handler) hostOf(r *http.Request) string {
	if h.ForwardAuth {
		return cmp.Or(r.Header.Get("X-Forwarded-Host"), r.Host)
	}
	return r.Host
}
