package verifier

import (
	"context"
	"net/http"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Trace is a verdict with the steps that led to it. It serves this project's explain tools, and
// its fields other than Verdict may change in any release.
type Trace struct {
	Verdict Verdict
	// Message is the request as a signer would have seen it, and Site is any cause for which no
	// signature on it can count.
	Message httpsig.Message
	Site    reason.Failure
	Client  address.Client
	Now     time.Time
	// Signatures describes each signature's way through the checks.
	Signatures []signature.Report
}

// Trace is like [Verifier.VerifyWith], but also records each step.
func (v *Verifier) Trace(r *http.Request, history *History) *Trace {
	trace := &Trace{Client: v.site.Client(r), Now: v.now()}
	trace.Site = v.site.Receive(r, &trace.Message)
	v.decide(&trace.Verdict, r, history, &trace.Signatures)
	return trace
}

// DryRun returns a verifier with the same trust and rules whose clock stands at the given time, and
// which neither looks up nor records a nonce. It accepts replays, so it is only for explaining requests.
func (v *Verifier) DryRun(at time.Time) *Verifier {
	signatures := *v.signatures
	signatures.Nonces = noNonces{}
	return &Verifier{trust: v.trust, site: v.site, signatures: &signatures, challenge: v.challenge, now: func() time.Time { return at }}
}

// noNonces takes every nonce for a new one.
type noNonces struct{}

func (noNonces) Spent(context.Context, *replay.Use) bool   { return false }
func (noNonces) Record(context.Context, *replay.Use) error { return nil }
