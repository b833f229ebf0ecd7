package signature

import (
	"errors"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// maxKeysTried bounds the work that a forgery can cause, where many keys of a set have one kid.
const maxKeysTried = 8

func (t *Trust) denies(name, agent, thumbprint string) bool {
	return t.Denies != nil && t.Denies(name, agent, thumbprint)
}

func (a *attempt) agentTrusted() reason.Failure {
	signer, key, certain := a.findPinned()
	if !certain {
		failure := a.resolveAgent()
		if key == nil || a.signer != nil {
			return failure
		}
	}
	a.signer, a.key = signer, key
	return passed
}

// findPinned returns the pinned key that keyid selects. Only a thumbprint is certain to mean that
// key. A kid is a label that other signers may use too, unless the key proves to have signed.
func (a *attempt) findPinned() (signer *Signer, found *keys.Key, certain bool) {
	candidates := a.checker.Pinned.withID(a.signature.KeyID)
	for _, c := range candidates {
		if c.key.Thumbprint == a.signature.KeyID || a.signedBy(c.key) {
			return c.signer, c.key, true
		}
	}
	if len(candidates) == 0 {
		return nil, nil, false
	}
	return candidates[0].signer, candidates[0].key, false
}

func (a *attempt) resolveAgent() reason.Failure {
	switch {
	case a.member == nil:
		return reason.UnknownKey.Because("there is no Signature-Agent, and keyid names no key known here")
	case a.member.failure.Failed():
		return a.member.failure
	case a.checker.denies("", a.member.url.ID, ""):
		return reason.Denied.Because("the agent is denied")
	}
	if a.signer = a.listed; a.signer == nil && a.checker.Unlisted != nil {
		var err error
		if a.signer, err = a.checker.Unlisted(a.request.HTTP.Context(), a.member.url); err != nil {
			return reason.DirectoryUnavailable.Because("it could not be established whether the agent is trusted")
		}
	}
	if a.signer == nil {
		return reason.UnknownAgent.Because("the agent is not one that this site trusts")
	}
	return passed
}

// keyFound tries each key that has the signature's kid. When none of them signed, the kid may have
// passed to a new key, so the source refetches as it does for an unknown keyid.
func (a *attempt) keyFound() reason.Failure {
	if a.key != nil {
		return passed
	}
	query := keyset.Query{KeyID: a.signature.KeyID}
	if a.signer != a.listed { // only the fetches for unlisted agents are limited by client
		query.Client = a.client().Addr
	}
	for len(query.Except) < maxKeysTried {
		key, err := a.signer.Keys(a.request.HTTP.Context(), query)
		if err != nil && len(query.Except) == 0 {
			return lookupFailure(err)
		}
		if err != nil {
			break
		}
		if key.Thumbprint == query.KeyID || a.signedBy(key) {
			a.key = key
			return passed
		}
		query.Except = append(query.Except, key)
	}
	a.key = query.Except[0] // which the later checks refuse
	return passed
}

func lookupFailure(err error) reason.Failure {
	switch {
	case errors.Is(err, keyset.ErrUnknownKey):
		return reason.UnknownKey.Because(err.Error())
	case errors.Is(err, keyset.ErrBusy):
		return reason.Busy.Because(err.Error())
	}
	return reason.DirectoryUnavailable.Because(keyset.ErrUnavailable.Error())
}
