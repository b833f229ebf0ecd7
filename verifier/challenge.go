package verifier

import (
	"crypto/rand"
	"net/http"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
)

// challenge is what a verifier asks signers to cover, in requests with and without a body.
type challenge struct{ withBody, withoutBody wanted }

type wanted struct {
	components []httpsig.Component
	field      string // the Accept-Signature without a nonce
}

var alwaysCovered = []httpsig.Component{httpsig.MustComponent("@authority"), httpsig.MustComponent(`signature-agent;key="sig1"`)}

func newChallenge(checker *signature.Checker) challenge {
	all := slices.Clone(alwaysCovered)
	for _, c := range checker.Required {
		if !slices.ContainsFunc(all, c.Equal) {
			all = append(all, c)
		}
	}
	noDigest := slices.DeleteFunc(slices.Clone(all), httpsig.Component.IsDigest)
	return challenge{wanted{all, acceptSignature(all, "")}, wanted{noDigest, acceptSignature(noDigest, "")}}
}

func acceptSignature(components []httpsig.Component, nonce string) string {
	field, _ := httpsig.Accept("sig1", components, agents.Tag, nonce) // parsed components serialise
	return field
}

func (v *Verifier) wanted(r *http.Request) *wanted {
	// The length is unknown for forward auth, and for any HTTP/3 GET.
	unknown := r.ContentLength < 0 || v.site.ForwardAuth
	method, _, _ := v.Target(r)
	if r.ContentLength > 0 || (unknown && !httpsig.IsGetOrHead(method)) {
		return &v.challenge.withBody
	}
	return &v.challenge.withoutBody
}

// AcceptSignature returns the Accept-Signature header that asks the sender of r for a signature
// which meets the verifier's rules. Some bots sign only when they are asked.
func (v *Verifier) AcceptSignature(r *http.Request) string { return v.wanted(r).field }

// AcceptSignatureWithNonce is like [Verifier.AcceptSignature], but supplies a nonce if the claimed
// bot may need one, which is the only way to ask for one in RFC 9421. Use it only in a response
// that no cache will store.
func (v *Verifier) AcceptSignatureWithNonce(r *http.Request, claim Claim) string {
	if !v.mayNeedNonce(claim) {
		return v.AcceptSignature(r)
	}
	return acceptSignature(v.wanted(r).components, rand.Text())
}

// mayNeedNonce takes into account that a sender which has not signed yet may be any bot.
func (v *Verifier) mayNeedNonce(claim Claim) bool {
	if bot := v.named(claim.Name); bot != nil {
		return v.needsNonce(bot)
	}
	return v.signatures.Nonce == signature.NonceRequired || v.someNeedNonce
}

func (v *Verifier) needsNonce(bot *Bot) bool {
	return bot.Nonce == NonceRequired || (bot.Nonce == "" && v.signatures.Nonce == signature.NonceRequired)
}
