package webbotauth

import (
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// values are the placeholders that are text, and the fields of the access log.
var values = []struct {
	name string
	of   func(*verifier.Verdict) string
}{
	{"status", func(v *verifier.Verdict) string { return string(v.Status()) }},
	{"reason", func(v *verifier.Verdict) string { return string(v.Reason) }},
	{"name", func(v *verifier.Verdict) string { return v.Name }},
	{"agent", func(v *verifier.Verdict) string { return v.Agent }},
	{"domain", func(v *verifier.Verdict) string { return v.Domain }},
	{"keyid", func(v *verifier.Verdict) string { return v.KeyID }},
	{"operator", func(v *verifier.Verdict) string { return v.Operator }},
	{"purpose", func(v *verifier.Verdict) string { return v.Purpose }},
	{"use", func(v *verifier.Verdict) string { return v.Use }},
	{"method", func(v *verifier.Verdict) string { return string(v.Method) }},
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
			return value.of(res.verdict), true
		}
	}
	return nil, false
}

// logVerdict adds the verdict of a signed request to its access-log entry.
func logVerdict(r *http.Request, v *verifier.Verdict) {
	extra, ok := r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields)
	if !ok || v.Status() == verifier.Unsigned {
		return
	}
	extra.Set(zap.Object("web_bot_auth", zapcore.ObjectMarshalerFunc(func(entry zapcore.ObjectEncoder) error {
		entry.AddBool("verified", v.Verified())
		for _, value := range values {
			entry.AddString(value.name, value.of(v))
		}
		entry.AddString("claimed_agent", v.Claim.Agent)
		entry.AddString("detail", v.Detail)
		return nil
	})))
}
