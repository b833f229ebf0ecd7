// Package signature checks the Web Bot Auth signatures of a request.
//
// Start at checks, in checks.go: it is the whole list of what a signature must pass.
package signature

import (
	"context"
	"net/http"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// NoncePolicy says what the nonce of a signature is used for.
type NoncePolicy int

// The policies. The zero value leaves the choice to the checker.
const (
	NonceGrace    NoncePolicy = iota + 1 // The first client may repeat it briefly, with GET or HEAD.
	NonceOnce                            // A signature that has a nonce works once.
	NonceRequired                        // A signature must have a nonce, and works once.
	NonceIgnore                          // Any signature may be reused until it expires.
)

// KeySource returns the key that q asks for, or one of the errors of package keyset.
type KeySource func(ctx context.Context, q keyset.Query) (*keys.Key, error)

// Signer is what the checks need to know of a bot.
type Signer struct {
	// Name is empty for an agent from a registry or from discovery.
	Name string
	// URL and Keys are not set for a bot that is trusted by its pinned keys.
	URL  agents.URL
	Keys KeySource
	// Intermediary lists the operators that the bot may speak for.
	Intermediary []string
	// MaxLifetime and Nonce override the checker's, unless they are zero.
	MaxLifetime time.Duration
	Nonce       NoncePolicy
	// Share is the part of the nonce store and the body budget that the bot's requests use.
	Share replay.Share
}

// Trust says whose signatures count.
type Trust struct {
	Pinned *Pinned // is required, even if it is empty
	// Listed is keyed by [agents.URL.ID].
	Listed map[string]*Signer
	// Unlisted, if set, resolves other URLs. It returns nil and no error for one that it does not know.
	Unlisted func(context.Context, agents.URL) (*Signer, error)
	// Denies, if set, is asked as early as possible, so that a denied bot causes no fetch and takes no
	// memory. Any of its arguments may be empty.
	Denies func(name, agent, thumbprint string) bool
}

// Site is what the server knows of its requests. A check asks only for what it needs.
type Site interface {
	// Receive sets message to the request as its signer saw it, and returns any cause for which no
	// signature can count here.
	Receive(r *http.Request, message *httpsig.Message) reason.Failure
	// Client finds the request's sender.
	Client(r *http.Request) address.Client
}

// Checker holds one site's trust and rules. It must not change once it is in use.
type Checker struct {
	Trust
	Site Site

	Required      []httpsig.Component
	MaxLifetime   time.Duration
	ClockSkew     time.Duration
	AllowTestKeys bool

	Nonce  NoncePolicy
	Nonces replay.Store

	MaxBody int64
	Bodies  *digest.Budget
	// BodyUnseen is set if requests arrive without their bodies, as they do for forward auth.
	BodyUnseen bool
}

// Request is one request to check.
type Request struct {
	// HTTP has its body replaced by an equal one if that is read.
	HTTP *http.Request
	Now  time.Time
	// Reports, if set, gets one more entry for each signature.
	Reports *[]Report
}

// History is what one verification of a request leaves for the next. The zero value is ready.
// What is added to a copy does not reach the original.
type History struct {
	nonces []replay.Nonce
	body   digest.Body
}

// Inherited returns the history for a request that was derived from this one's, and may have another body.
func (h *History) Inherited(r *http.Request) History { return History{h.nonces, h.body.Of(r)} }

// Result is the outcome for one signature.
type Result struct {
	reason.Failure
	// Name is that of the listed bot or the pinned key that the signature claims.
	Name string
	// ClaimedAgent is the ID of the URL that the signature covers in Signature-Agent.
	ClaimedAgent string

	// These are set only if the signature passed. Signer has no URL if its key is pinned.
	Signer *Signer
	Key    *keys.Key
	// For is the operator that an intermediary speaks for, and Use is the content use that it states.
	For, Use string
}

// Report describes one signature's way through the checks.
type Report struct {
	Result
	Signature *httpsig.Signature
	// Passed names the checks that passed, in order. Stopped names the next, if one failed.
	Passed  []string
	Stopped string
	// Base is empty if it could not be built, and Tried is nil if no key was found.
	Base  string
	Tried *keys.Key
	// BaseFailed is set if the failure is that the base could not be built.
	BaseFailed bool
}

// Check calls found with the result for each Web Bot Auth signature of the request, which found must
// not keep. It checks them all, even after one has passed, so that each nonce is spent.
func (c *Checker) Check(r *Request, history *History, found func(*Result)) {
	a := attempts.Get().(*attempt)
	defer a.release()
	a.checker, a.request, a.history = c, *r, *history
	if a.result.Failure = a.fields.parse(r.HTTP.Header); a.result.Failed() {
		found(&a.result)
		return
	}
	for i := range a.fields.signatures {
		a.begin(i)
		done := a.run()
		a.conclude()
		if r.Reports != nil {
			a.report(done)
		}
		found(&a.result)
	}
	*history = a.history // Working on a copy lets the caller keep its own off the heap.
}
