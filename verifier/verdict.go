package verifier

import "github.com/caddy-web-bot-auth/webbotauth/verifier/reason"

// Verdict says which bot sent a request, or why that is not known. The zero value is the verdict of
// a request that claims nothing, as a person's does.
//
// The fields from Name to Method are empty unless the request is verified. None of them holds
// braces or control characters, so they are safe in headers and templates.
type Verdict struct {
	// Name, Operator and Purpose come from the config or the catalog, never from the request.
	// They are empty for an agent from a registry or from discovery.
	Name, Operator, Purpose string
	// Agent is the URL of the key set that verified a signature, without its query.
	Agent string
	// Domain is the host of Agent, if Agent is that host's well-known directory.
	Domain string
	// KeyID is the RFC 7638 thumbprint of the key in the signature or the certificate.
	KeyID string
	// Use is the content use in a signed Forwarded header: "immediate", "reference" or "full".
	Use string
	// Method is how the bot proved who it is.
	Method Method

	// Reason says why a request that claims a bot, or offers a proof, is not verified.
	Reason reason.Reason
	// Detail says more, for a log. It may quote the request.
	Detail string

	// Claim is who the request says it is from, whether or not that was proved.
	Claim Claim
}

// Claim is who a request says it is from. Anyone can send any claim, so a claim may be enough to
// refuse a request, but never to admit one.
type Claim struct {
	// Name is the known bot that the request claims to be, by any method. For a request that is
	// verified under a name, it is that name.
	Name string
	// Agent is the URL in the Signature-Agent header, normalised and without its query.
	Agent string
	// Crawler is the known bot that the User-Agent header names, and Token is the token of that
	// bot which it holds. Crawler differs from Name if a signature claims another bot.
	Crawler, Token string
}

// Method is how a request proved its identity.
type Method string

// The methods, from the strongest to the weakest.
const (
	BySignature   Method = "signature" // An HTTP message signature.
	ByCertificate Method = "mtls"      // A TLS client certificate.
	ByAddress     Method = "address"   // A claim from one of the bot's published addresses.
	ByDNS         Method = "dns"       // A claim from an address that reverse and forward DNS give to the bot.
)

// Status sums up a verdict in one word.
type Status string

// The statuses.
const (
	Verified   Status = "verified"   // The bot proved who it is.
	Invalid    Status = "invalid"    // A check failed.
	Unverified Status = "unverified" // The verifier cannot tell.
	Unsigned   Status = "unsigned"   // The request neither claims a bot nor offers a proof.
)

// Verified reports whether the request proved who sent it.
func (v Verdict) Verified() bool { return v.Method != "" }

// Status follows from the method and the reason.
func (v Verdict) Status() Status {
	switch {
	case v.Verified():
		return Verified
	case v.Reason == "":
		return Unsigned
	case v.Reason.Inconclusive():
		return Unverified
	}
	return Invalid
}
