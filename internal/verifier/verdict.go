package verifier

import (
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// Status is the outcome for a request.
type Status string

// The statuses.
const (
	Verified   Status = "verified"
	Invalid    Status = "invalid"    // a check failed
	Unverified Status = "unverified" // cannot tell
	Unsigned   Status = "unsigned"
)

// Reason is why a request is not verified.
type Reason string

// The reasons for [Invalid].
const (
	Malformed         Reason = "malformed"
	MissingParameter  Reason = "missing_parameter"
	MissingComponent  Reason = "missing_component"
	Expired           Reason = "expired"
	NotYetValid       Reason = "not_yet_valid"
	LifetimeTooLong   Reason = "lifetime_too_long"
	AlgorithmMismatch Reason = "algorithm_mismatch"
	BadSignature      Reason = "bad_signature"
	BadDigest         Reason = "bad_digest"
	KeyExpired        Reason = "key_expired"
	TestKey           Reason = "test_key"
	Replayed          Reason = "replayed"
	Denied            Reason = "denied"
	BadCertificate    Reason = "bad_certificate"
)

// The reasons for [Unverified].
const (
	UnknownAgent           Reason = "unknown_agent"
	UnknownKey             Reason = "unknown_key"
	DirectoryUnavailable   Reason = "directory_unavailable"
	UnknownAuthority       Reason = "unknown_authority"
	InsecureTransport      Reason = "insecure_transport"
	Unsupported            Reason = "unsupported"
	BodyTooLarge           Reason = "body_too_large"
	Busy                   Reason = "busy"
	ReplayStoreUnavailable Reason = "replay_store_unavailable"
)

// Failure is the outcome of a check. The zero value means that it passed.
type Failure struct {
	Reason Reason
	// Detail may quote the request, but never the server's config or network.
	Detail string
}

var passed Failure

// Failed reports whether there is a reason.
func (f Failure) Failed() bool { return f.Reason != "" }

// Method is how a request proved its identity.
type Method string

// The methods.
const (
	BySignature   Method = "signature"
	ByCertificate Method = "mtls"
)

// Identity is who sent a verified request. No value holds braces or control characters.
type Identity struct {
	Name, Agent, Domain, KeyID, Operator, Purpose, Use string

	Method Method
}

// Claim is who a request says it is from. Anyone can send any claim.
type Claim struct {
	// Agent is the ID of the URL in Signature-Agent.
	Agent string
	// Name is the verifier's name for that URL, or for the pinned key that keyid selects.
	Name string
}

// Verdict has an Identity or a Failure, or neither for an unsigned request.
type Verdict struct {
	Identity
	Failure
	Claim Claim
}

// Verified reports whether the verdict has an identity.
func (v *Verdict) Verified() bool { return v.Method != "" }

// Status follows from the reason.
func (v *Verdict) Status() Status {
	switch v.Reason {
	case "":
		if v.Verified() {
			return Verified
		}
		return Unsigned
	case UnknownAgent, UnknownKey, DirectoryUnavailable, UnknownAuthority, InsecureTransport,
		Unsupported, BodyTooLarge, Busy, ReplayStoreUnavailable:
		return Unverified
	default:
		return Invalid
	}
}

func (v *Verdict) rank() int {
	switch {
	case v.Name != "":
		return 2
	case v.Verified():
		return 1
	}
	return 0
}

// Report is how one signature fared.
type Report struct {
	Signature *httpsig.Signature
	Verdict   Verdict
	// Passed names the checks that passed, in order. Failed names the next, if one failed.
	Passed []string
	Failed string
	// Base is empty if it could not be built, and Key is nil if none was found.
	Base string
	Key  *keys.Key
}
