package verifier

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// checks is the security argument: a signature is verified only if it passes all of these, in
// this order.
var checks = []struct {
	name string
	run  func(*attempt) Failure
}{
	// What the request alone decides. Nothing here costs a fetch or any cryptography.
	{"the signature fields are well formed", (*attempt).wellFormed},
	{"the request is for this site, over a secure transport", (*attempt).forThisSite},
	{"created, expires and keyid are present", (*attempt).hasParameters},
	{"the host and the agent are covered", (*attempt).coversHostAndAgent},
	{"the signature is current", (*attempt).current},
	{"every covered component is in the request", (*attempt).buildsBase},

	// Who is claimed, and whether this site would take their word.
	{"the agent is trusted", (*attempt).agentTrusted},
	{"the lifetime, nonce and components meet this site's rules", (*attempt).meetsRules},
	{"the agent has the key", (*attempt).keyFound},
	{"the key may be used", (*attempt).keyUsable},

	{"the signature matches", (*attempt).signatureMatches},

	// Only a genuine signature gets to use memory. The nonce is last, so that a request which
	// fails for any other reason can be sent again.
	{"the body matches any covered digest", (*attempt).bodyMatches},
	{"any nonce is new", (*attempt).nonceNew},
}

var authority = httpsig.MustComponent("@authority")

func (a *attempt) wellFormed() Failure {
	if a.signature.Err != nil {
		return componentFailure(a.signature.Err)
	}
	if a.agents != nil && a.agents.err != nil {
		return Failure{Malformed, a.agents.err.Error()}
	}
	return passed
}

func componentFailure(err error) Failure {
	switch {
	case errors.Is(err, httpsig.ErrUnsupported):
		return Failure{Unsupported, err.Error()}
	case errors.Is(err, httpsig.ErrAbsent):
		return Failure{MissingComponent, err.Error()}
	}
	return Failure{Malformed, err.Error()}
}

func (a *attempt) forThisSite() Failure { return a.request.Site }

func (a *attempt) hasParameters() Failure {
	switch {
	case a.signature.Created == 0:
		return Failure{MissingParameter, "the signature has no created parameter"}
	case a.signature.Expires == 0:
		return Failure{MissingParameter, "the signature has no expires parameter"}
	case a.signature.KeyID == "":
		return Failure{MissingParameter, "the signature has no keyid parameter"}
	}
	return passed
}

func (a *attempt) coversHostAndAgent() Failure {
	if !a.signature.Covers(authority) {
		return Failure{MissingComponent, "the signature covers neither @authority nor @target-uri"}
	}
	if a.agents != nil && a.member == nil {
		return Failure{MissingComponent, "the signature covers neither its label's member of Signature-Agent nor exactly one other; members with parameters are ignored"}
	}
	return passed
}

func (a *attempt) current() Failure {
	now, skew := a.request.Now, a.verifier.ClockSkew
	switch {
	case now.Add(-skew).Unix() > a.signature.Expires:
		return Failure{Expired, "expires is in the past"}
	case now.Add(skew).Unix() < a.signature.Created:
		return Failure{NotYetValid, "created is in the future"}
	case a.signature.Expires < a.signature.Created:
		return Failure{Malformed, "expires is before created"}
	}
	return passed
}

func (a *attempt) buildsBase() Failure {
	lines, err := a.signature.AppendComponents(a.lines, &a.request.Message)
	if err != nil {
		return componentFailure(err)
	}
	a.lines = lines
	return passed
}

func (a *attempt) agentTrusted() Failure {
	pinned, certain := a.findPinned()
	if !certain {
		failure := a.resolveAgent()
		if pinned == nil || a.agent != nil {
			return failure
		}
	}
	a.agent, a.key, a.claim.Name = &unnamed, pinned.Key, pinned.Name
	return passed
}

// unnamed stands in for the agent of a pinned key, which has no URL and no rules of its own.
var unnamed Agent

// findPinned returns the pinned key that keyid selects. Only a thumbprint is certain to mean that
// key. A kid is a label that other signers may use too, unless the key proves to have signed.
func (a *attempt) findPinned() (found *Pinned, certain bool) {
	pinned, keyID := a.verifier.Pinned, a.signature.KeyID
	if i := slices.IndexFunc(pinned, func(p Pinned) bool { return p.Key.Thumbprint == keyID }); i >= 0 {
		return &pinned[i], true
	}
	for i := range pinned {
		if p := &pinned[i]; p.Key.ID == keyID {
			if a.signedBy(p.Key) {
				return p, true
			}
			found = cmp.Or(found, p)
		}
	}
	return found, false
}

func (a *attempt) resolveAgent() Failure {
	switch {
	case a.member == nil:
		return Failure{UnknownKey, "there is no Signature-Agent, and keyid names no key known here"}
	case a.member.err != nil:
		return Failure{Malformed, a.member.err.Error()}
	case a.verifier.Denied[a.member.url.ID]:
		return Failure{Denied, "the agent is denied"}
	}
	if a.agent = a.listed; a.agent == nil && a.verifier.Unlisted != nil {
		var err error
		if a.agent, err = a.verifier.Unlisted(a.request.HTTP.Context(), a.member.url); err != nil {
			return Failure{DirectoryUnavailable, "it could not be established whether the agent is trusted"}
		}
	}
	if a.agent == nil {
		return Failure{UnknownAgent, "the agent is not one that this site trusts"}
	}
	return passed
}

func (a *attempt) meetsRules() Failure {
	limit := cmp.Or(a.agent.MaxLifetime, a.verifier.MaxLifetime)
	if a.signature.Expires-a.signature.Created > int64(limit/time.Second) {
		return Failure{LifetimeTooLong, "expires is more than " + limit.String() + " after created"}
	}
	if a.verifier.NonceFor(a.agent) == NonceRequired && a.signature.Nonce == "" {
		return Failure{MissingParameter, "the signature has no nonce parameter"}
	}
	for _, required := range a.verifier.Required {
		// Whether a digest is needed may take a look at the body, so bodyMatches has the last word.
		needed := !required.IsDigest() || a.request.HTTP.ContentLength > 0
		if needed && !a.covers(required) {
			return Failure{MissingComponent, "the signature must cover " + required.String()}
		}
	}
	return passed
}

func (a *attempt) keyFound() Failure {
	if a.key != nil {
		return passed
	}
	ctx, query := a.request.HTTP.Context(), directory.Query{KeyID: a.signature.KeyID, Client: a.request.Client}
	key, err := a.agent.Keys(ctx, query)
	if err == nil && key.Thumbprint != query.KeyID && !a.signedBy(key) {
		// A kid may have passed to a new key. That is worth the same throttled fetch as an unknown keyid.
		query.Except = key.Thumbprint
		if successor, err := a.agent.Keys(ctx, query); err == nil {
			key = successor
		}
	}
	switch {
	case err == nil:
		a.key = key
		return passed
	case errors.Is(err, directory.ErrUnknownKey):
		return Failure{UnknownKey, err.Error()}
	case errors.Is(err, directory.ErrBusy):
		return Failure{Busy, err.Error()}
	}
	return Failure{DirectoryUnavailable, directory.ErrUnavailable.Error()}
}

func (a *attempt) keyUsable() Failure {
	switch {
	case a.verifier.Denied[a.key.Thumbprint]:
		return Failure{Denied, "the key is denied"}
	case a.key.IsTestKey() && !a.verifier.AllowTestKeys:
		return Failure{TestKey, "the key is one of RFC 9421's examples, which anyone can sign with"}
	case !a.key.ValidAt(a.request.Now, a.verifier.ClockSkew):
		return Failure{KeyExpired, "the key is used outside its nbf and exp"}
	case a.signature.Alg != "" && !slices.Contains(a.key.Algorithms, a.signature.Alg):
		return Failure{AlgorithmMismatch, "alg is not the key's algorithm"}
	}
	return passed
}

func (a *attempt) signatureMatches() Failure {
	if !a.signedBy(a.key) {
		return Failure{BadSignature, "the signature was not made with this key over this signature base"}
	}
	return passed
}

func hasDigest(components []httpsig.Component) bool {
	return slices.ContainsFunc(components, httpsig.Component.IsDigest)
}

// covers counts any covered member of Content-Digest as the field, since one digest is enough.
func (a *attempt) covers(c httpsig.Component) bool {
	if c.IsDigest() && c.Member == "" {
		return hasDigest(a.signature.Components)
	}
	return a.signature.Covers(c)
}

func (a *attempt) bodyMatches() Failure {
	if hasDigest(a.signature.Components) {
		want, err := digest.Parse(a.request.Message.Header[digest.Field], func(member string) bool {
			return a.signature.Covers(httpsig.Component{Name: "content-digest", Member: member})
		})
		if err == nil {
			err = a.checkBody(want, a.verifier.MaxBody)
		}
		return bodyFailure(err)
	}
	if a.request.HTTP.ContentLength < 0 && hasDigest(a.verifier.Required) {
		// The length is unknown, as it is for any HTTP/3 GET. Only an empty body needs no digest.
		err := a.checkBody(nil, 0)
		if errors.Is(err, digest.ErrTooLarge) {
			return Failure{MissingComponent, `the signature must cover "content-digest"`}
		}
		return bodyFailure(err)
	}
	return passed
}

func (a *attempt) checkBody(want digest.Sums, limit int64) error {
	return a.request.History.body.Check(a.request.HTTP, want, limit, a.verifier.Bodies, digest.Holder{Agent: a.share().Name, Class: a.share().Class})
}

func bodyFailure(err error) Failure {
	switch {
	case err == nil:
		return passed
	case errors.Is(err, digest.ErrMismatch), errors.Is(err, digest.ErrIncomplete):
		return Failure{BadDigest, err.Error()}
	case errors.Is(err, digest.ErrUnsupported):
		return Failure{Unsupported, err.Error()}
	case errors.Is(err, digest.ErrTooLarge):
		return Failure{BodyTooLarge, err.Error()}
	case errors.Is(err, digest.ErrBusy), errors.Is(err, digest.ErrSlow):
		return Failure{Busy, err.Error()}
	}
	return Failure{Malformed, err.Error()}
}

// reusable reports whether the signature may be seen again.
func (a *attempt) reusable() bool {
	return a.signature.Nonce == "" || a.verifier.NonceFor(a.agent) == NonceIgnore
}

func (a *attempt) nonceNew() Failure {
	if a.reusable() {
		return passed
	}
	// The nonce is recorded, not the signature, which can be respelled and stay valid.
	nonce := replay.NewNonce(cmp.Or(a.agent.URL.ID, a.key.Thumbprint), a.signature.Nonce)
	history := a.request.History
	if slices.Contains(history.nonces, nonce) {
		return passed // a request is not a replay of itself
	}
	err := a.verifier.Nonces.Record(a.request.HTTP.Context(), replay.Use{
		Nonce: nonce, Share: a.share(), Created: time.Unix(a.signature.Created, 0), Expires: time.Unix(a.signature.Expires, 0),
		Skew: a.verifier.ClockSkew, Now: a.request.Now,
	})
	switch {
	case err == nil:
		history.nonces = append(history.nonces, nonce)
		return passed
	case errors.Is(err, replay.ErrReplayed):
		return Failure{Replayed, err.Error()}
	case errors.Is(err, replay.ErrLate):
		return Failure{Expired, err.Error()}
	}
	return Failure{ReplayStoreUnavailable, err.Error()}
}
