package verifier

import (
	"context"
	"net/http"

	"github.com/caddy-web-bot-auth/webbotauth/internal/private"
)

type contextKey struct{}

// verification is what Middleware leaves in a request's context.
type verification struct {
	verdict Verdict
	history History // up to this handler
}

// Middleware verifies each request, and passes it on to next with its verdict, which [FromContext]
// returns. It refuses nothing. Such handlers may be nested, and the last verdict stands.
//
// It marks each response to a verified bot as Cache-Control: private, so that no shared cache gives
// the bot's copy to everyone. [Config.SharedCache] turns that off.
func (v *Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		found := v.verification(r)
		if found == nil {
			next.ServeHTTP(w, r)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), contextKey{}, found))
		if found.verdict.Verified() && !v.sharedCache {
			writer := &private.Writer{ResponseWriter: w}
			defer writer.Finish()
			w = writer
		}
		next.ServeHTTP(w, r)
	})
}

// verification returns nil for a request that has claimed nothing so far, which so costs no allocation.
func (v *Verifier) verification(r *http.Request) *verification {
	// The history is copied. Several requests may be derived from this one, and a nonce that one of
	// them has spent must not count as each other's own.
	var history History
	earlier, again := r.Context().Value(contextKey{}).(*verification)
	if again {
		history.signatures = earlier.history.signatures.Inherited(r)
	}
	if verdict := v.VerifyWith(r, &history); again || verdict.Status() != Unsigned {
		return &verification{verdict, history}
	}
	return nil
}

// FromContext returns the verdict that [Verifier.Middleware] gave the request with this context.
// If no middleware has run, it returns the zero verdict, which is not verified.
func FromContext(ctx context.Context) Verdict {
	if found, ok := ctx.Value(contextKey{}).(*verification); ok {
		return found.verdict
	}
	return Verdict{}
}
