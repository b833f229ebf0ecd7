// Package verifier gives a request its Web Bot Auth verdict.
//
// Start at checks, in checks.go: it is the whole list of what a signature must pass.
package verifier

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// NonceMode says what a signature's nonce is used for.
type NonceMode string

// The nonce modes.
const (
	NonceOnce     NonceMode = "once"     // a signature that has a nonce works once
	NonceRequired NonceMode = "required" // and one that has none is refused
	NonceIgnore   NonceMode = "ignore"   // any signature may be reused until it expires
)

// KeySource returns the key that q asks for, or one of the lookup errors of package directory.
type KeySource func(ctx context.Context, q directory.Query) (*keys.Key, error)

// Agent is a bot that is trusted by the URL of its keys.
type Agent struct {
	URL  agents.URL
	Keys KeySource
	// Name, Operator and Purpose come from the config or the catalog, never from the agent.
	Name, Operator, Purpose string
	// Intermediary lists the operators that the agent may speak for.
	Intermediary []string
	// MaxLifetime and Nonce override the verifier's, unless zero.
	MaxLifetime time.Duration
	Nonce       NonceMode
	// Discovered is set for an agent that is on no list.
	Discovered bool
}

// Pinned is a key that is trusted by itself.
type Pinned struct {
	Name string
	Key  *keys.Key
}

// Verifier is one site's trust and rules. It must not change once it is in use.
type Verifier struct {
	Pinned []Pinned
	// Listed is keyed by [agents.URL.ID].
	Listed map[string]*Agent
	// Unlisted, if set, resolves other URLs. It returns nil and no error for one that it does not know.
	Unlisted func(context.Context, agents.URL) (*Agent, error)
	// Denied holds agent IDs and key thumbprints.
	Denied map[string]bool

	Required      []httpsig.Component
	MaxLifetime   time.Duration
	ClockSkew     time.Duration
	AllowTestKeys bool

	Nonce NonceMode
	// Nonces may be nil only if no agent's mode records them.
	Nonces replay.Store

	MaxBody int64
	Bodies  *digest.Budget
}

// The defaults of the rules.
const (
	DefaultMaxLifetime = 24 * time.Hour
	DefaultClockSkew   = time.Minute
	DefaultMaxBody     = 10 << 20
)

// New returns a verifier with the default rules, which trusts nobody and has no nonce store.
func New() *Verifier {
	return &Verifier{
		Listed: map[string]*Agent{}, Denied: map[string]bool{},
		MaxLifetime: DefaultMaxLifetime, ClockSkew: DefaultClockSkew, Nonce: NonceOnce,
		MaxBody: DefaultMaxBody, Bodies: &digest.Budget{},
	}
}

// NonceFor returns the mode that applies to agent.
func (v *Verifier) NonceFor(agent *Agent) NonceMode { return cmp.Or(agent.Nonce, v.Nonce) }

// Request is what the verifier knows of one request.
type Request struct {
	// HTTP supplies the context and the body, which is replaced by an equal one if it is read.
	HTTP *http.Request
	// Message is the request as its signer saw it.
	Message httpsig.Message
	// Site is why no signature can count here, if the server knows of a cause.
	Site   Failure
	Client netip.Addr
	Now    time.Time
	// History is shared by all verifications of one request.
	History *History
}

// History is what one verification of a request leaves for the next. The zero value is ready.
type History struct {
	nonces []replay.Nonce
	body   digest.Body
}

// Verify returns the request's verdict.
func (v *Verifier) Verify(r *Request) Verdict { return v.verify(r, nil) }

// Explain is [Verifier.Verify] with a report on each signature.
func (v *Verifier) Explain(r *Request) (Verdict, []Report) {
	var reports []Report
	verdict := v.verify(r, &reports)
	return verdict, reports
}

// verify checks every signature, even after one has passed, so that each nonce is spent. The
// request then has one identity: that of the first named agent, else the first at all.
func (v *Verifier) verify(r *Request, reports *[]Report) (best Verdict) {
	fields, failure := parseFields(r.Message.Header)
	if fields == nil {
		return Verdict{Failure: failure}
	}
	a := attempts.Get().(*attempt)
	defer a.release()
	for i := range fields.signatures {
		a.begin(v, r, fields, i)
		if verdict := a.run(reports); i == 0 || verdict.rank() > best.rank() {
			best = verdict
		}
	}
	return best
}
