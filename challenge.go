package webbotauth

import (
	"net/http"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// wantsNonce reports whether the sender may need one. Before it has signed, it may be any agent.
func (p *policy) wantsNonce(claim verifier.Claim) bool {
	if agent := p.verifier.Listed[claim.Agent]; agent != nil {
		return p.verifier.NonceFor(agent) == verifier.NonceRequired
	}
	return p.verifier.Nonce == verifier.NonceRequired || p.agentNeedsNonce
}

// challenge is a handler's Accept-Signature.
type challenge struct{ withBody, withoutBody signatureRequest }

type signatureRequest struct {
	components []httpsig.Component
	field      string
}

func newChallenge(required []httpsig.Component) challenge {
	all := []httpsig.Component{httpsig.MustComponent("@authority"), httpsig.MustComponent(`signature-agent;key="sig1"`)}
	for _, c := range required {
		if !slices.ContainsFunc(all, c.Equal) {
			all = append(all, c)
		}
	}
	noDigest := slices.DeleteFunc(slices.Clone(all), httpsig.Component.IsDigest)
	return challenge{signatureRequest{all, acceptSignature(all, "")}, signatureRequest{noDigest, acceptSignature(noDigest, "")}}
}

func acceptSignature(components []httpsig.Component, nonce string) string {
	field, _ := httpsig.Accept("sig1", components, agents.Tag, nonce) // parsed components serialise
	return field
}

func (c *challenge) request(r *http.Request) *signatureRequest {
	// An HTTP/3 GET has an unknown length too.
	if r.ContentLength > 0 || (r.ContentLength < 0 && r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return &c.withBody
	}
	return &c.withoutBody
}

func (c *challenge) of(r *http.Request) string { return c.request(r).field }

// withNonce is for refusals only, as other responses may be cached. RFC 9421 has no way to ask for
// a nonce but to supply one.
func (c *challenge) withNonce(r *http.Request, nonce string) string {
	return acceptSignature(c.request(r).components, nonce)
}
