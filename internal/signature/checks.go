package signature

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// checks is the security argument for signatures: one is verified only if it passes all of these,
// in this order.
var checks = []struct {
	name string
	run  func(*attempt) reason.Failure
}{
	// The request alone decides these. None costs a fetch or any cryptography.
	{"the signature fields are well formed", (*attempt).wellFormed},
	{"the request is for this site, over a secure transport", (*attempt).forThisSite},
	{"created, expires and keyid are present", (*attempt).hasParameters},
	{"the host and the agent are covered", (*attempt).coversHostAndAgent},
	{"the signature is current", (*attempt).current},

	// These find out who is claimed, and whether this site would take their word.
	{"the agent is trusted", (*attempt).agentTrusted},
	{"every covered component is in the request", (*attempt).hasComponents},
	{"the lifetime, nonce and components meet this site's rules", (*attempt).meetsRules},
	{"the agent has the key", (*attempt).keyFound},
	{"the key may be used", (*attempt).keyUsable},

	{"the signature matches", (*attempt).signatureMatches},

	// Only a genuine signature that is not spent gets to use memory. The nonce is spent last, so that
	// a request which fails for any other reason can be sent again.
	{"any nonce is new, before a body is read", (*attempt).unspentBeforeBody},
	{"the body matches any covered digest", (*attempt).bodyMatches},
	{"any nonce is new", (*attempt).nonceNew},
}

var passed reason.Failure

var authority = httpsig.MustComponent("@authority")

func (a *attempt) wellFormed() reason.Failure {
	if a.signature.Err != nil {
		return componentFailure(a.signature.Err)
	}
	if a.fields.agents != nil {
		return a.fields.agents.failure
	}
	return passed
}

func componentFailure(err error) reason.Failure {
	switch {
	case errors.Is(err, httpsig.ErrUnsupported):
		return reason.Unsupported.Because(err.Error())
	case errors.Is(err, httpsig.ErrAbsent):
		return reason.MissingComponent.Because(err.Error())
	}
	return reason.Malformed.Because(err.Error())
}

func (a *attempt) forThisSite() reason.Failure {
	a.receive()
	return a.siteFailure
}

func (a *attempt) hasParameters() reason.Failure {
	switch {
	case a.signature.Created == 0:
		return reason.MissingParameter.Because("the signature has no created parameter")
	case a.signature.Expires == 0:
		return reason.MissingParameter.Because("the signature has no expires parameter")
	case a.signature.KeyID == "":
		return reason.MissingParameter.Because("the signature has no keyid parameter")
	}
	return passed
}

func (a *attempt) coversHostAndAgent() reason.Failure {
	if !a.signature.Covers(&authority) {
		return reason.MissingComponent.Because("the signature covers neither @authority nor @target-uri")
	}
	if a.fields.agents != nil && a.member == nil {
		return a.fields.agents.whyNoMember(a.signature)
	}
	return passed
}

func (a *attempt) current() reason.Failure {
	now, skew := a.request.Now, a.checker.ClockSkew
	switch {
	case now.Add(-skew).Unix() >= a.signature.Expires:
		return reason.Expired.Because("expires is in the past")
	case now.Add(skew).Unix() < a.signature.Created:
		return reason.NotYetValid.Because("created is in the future")
	case a.signature.Expires < a.signature.Created:
		return reason.Malformed.Because("expires is before created")
	}
	return passed
}

func (a *attempt) hasComponents() reason.Failure {
	if a.checker.BodyUnseen && hasDigest(a.signature.Components) {
		return reason.Unsupported.Because("the signature covers content-digest, but a forward-auth service does not see the body")
	}
	if err := a.buildLines(); err != nil {
		a.baseFailed = true
		return componentFailure(err)
	}
	return passed
}

func (a *attempt) meetsRules() reason.Failure {
	limit := cmp.Or(a.signer.MaxLifetime, a.checker.MaxLifetime)
	if a.signature.Expires-a.signature.Created > int64(limit/time.Second) {
		return reason.LifetimeTooLong.Because("expires is more than " + limit.String() + " after created")
	}
	if a.noncePolicy() == NonceRequired && a.signature.Nonce == "" {
		return reason.MissingParameter.Because("the signature has no nonce parameter")
	}
	for _, required := range a.checker.Required {
		// Whether a digest is needed may take a look at the body, so bodyMatches has the last word.
		if (!required.IsDigest() || a.announcesBody()) && !a.covers(required) {
			return reason.MissingComponent.Because("the signature must cover " + required.String())
		}
	}
	return passed
}

// covers counts any covered member of Content-Digest as the field, since one digest is enough.
func (a *attempt) covers(c httpsig.Component) bool {
	if c.IsDigest() && c.Member == "" {
		return hasDigest(a.signature.Components)
	}
	return a.signature.Covers(&c)
}

func (a *attempt) keyUsable() reason.Failure {
	switch {
	case a.checker.denies(a.signer.Name, a.signer.URL.ID, a.key.Thumbprint):
		return reason.Denied.Because("the key is denied")
	case a.key.IsTestKey() && !a.checker.AllowTestKeys:
		return reason.TestKey.Because("the key is one of RFC 9421's examples, which anyone can sign with")
	case !a.key.ValidAt(a.request.Now, a.checker.ClockSkew):
		return reason.KeyExpired.Because("the key is used outside its nbf and exp")
	case a.signature.Alg != "" && !slices.Contains(a.key.Algorithms, a.signature.Alg):
		return reason.AlgorithmMismatch.Because("alg is not the key's algorithm")
	}
	return passed
}

func (a *attempt) signatureMatches() reason.Failure {
	if !a.signedBy(a.key) {
		return reason.BadSignature.Because("the signature was not made with this key over this signature base")
	}
	return passed
}

func (a *attempt) nonceNew() reason.Failure {
	if a.reusable() || !a.describeUse() {
		return passed
	}
	err := a.checker.Nonces.Record(a.request.HTTP.Context(), &a.use)
	switch {
	case errors.Is(err, replay.ErrReplayed):
		return reason.Replayed.Because(err.Error())
	case errors.Is(err, replay.ErrLate):
		return reason.Expired.Because(err.Error())
	case err != nil:
		return reason.ReplayStoreUnavailable.Because(err.Error())
	}
	a.history.nonces = append(slices.Clip(a.history.nonces), a.use.Nonce)
	return passed
}

// describeUse sets a.use to the nonce to record. It reports false if this very request has recorded
// that at an earlier handler.
func (a *attempt) describeUse() bool {
	use := &a.use
	// The nonce is recorded, not the signature, which can be respelled and stay valid. It belongs to
	// the key, which is the same however a handler has come to trust it.
	use.Nonce, use.Share = replay.NewNonce(a.key.Thumbprint, a.signature.Nonce), a.signer.Share
	use.Created, use.Expires, use.Skew = time.Unix(a.signature.Created, 0), time.Unix(a.signature.Expires, 0), a.checker.ClockSkew
	use.Now = time.Now() // which is later than the request's time if its body was slow
	// A client that forwards for others may be a CDN, whose address all its users share.
	if client := a.client(); client.Forwards {
		use.Client = netip.Addr{}
	} else {
		use.Client = client.Addr
	}
	use.Repeatable = a.noncePolicy() == NonceGrace && httpsig.IsGetOrHead(a.message.Method)
	return !slices.Contains(a.history.nonces, use.Nonce)
}

func (a *attempt) noncePolicy() NoncePolicy { return cmp.Or(a.signer.Nonce, a.checker.Nonce) }

// reusable reports whether the signature may be seen again.
func (a *attempt) reusable() bool { return a.signature.Nonce == "" || a.noncePolicy() == NonceIgnore }
