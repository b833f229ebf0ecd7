// Package reason lists the reasons for which a request is not verified.
package reason

// Reason says why a request is not verified. It is empty for a request that is verified, and for
// one that neither claims nor proves anything.
type Reason string

// These reasons mean that a check failed, so the request's status is "invalid".
const (
	Malformed         Reason = "malformed"          // A signature header does not parse, or is past a limit.
	MissingParameter  Reason = "missing_parameter"  // The signature lacks created, expires, keyid or a required nonce.
	MissingComponent  Reason = "missing_component"  // The signature does not cover something that it must.
	Expired           Reason = "expired"            // The signature has expired.
	NotYetValid       Reason = "not_yet_valid"      // The signature is dated in the future.
	LifetimeTooLong   Reason = "lifetime_too_long"  // The signature is valid for longer than the site allows.
	AlgorithmMismatch Reason = "algorithm_mismatch" // The alg parameter is not the key's algorithm.
	BadSignature      Reason = "bad_signature"      // The key did not sign this request.
	BadDigest         Reason = "bad_digest"         // The body does not match its signed digest.
	KeyExpired        Reason = "key_expired"        // The key is used outside its dates.
	TestKey           Reason = "test_key"           // The key is one of the examples in RFC 9421.
	Replayed          Reason = "replayed"           // The nonce was used before.
	Denied            Reason = "denied"             // The site denies this bot or key.
	BadCertificate    Reason = "bad_certificate"    // The TLS client certificate is not trusted.
	Impostor          Reason = "impostor"           // The User-Agent names a bot that does not use the client's address.
)

// These reasons mean that the verifier cannot tell, so the request's status is "unverified".
const (
	UnknownAgent           Reason = "unknown_agent"            // The site does not trust the agent that the signature names.
	UnknownKey             Reason = "unknown_key"              // No trusted key has the signature's keyid.
	DirectoryUnavailable   Reason = "directory_unavailable"    // The keys could not be fetched.
	UnknownAuthority       Reason = "unknown_authority"        // The signature is for a host that is not known to be the site's.
	InsecureTransport      Reason = "insecure_transport"       // The signed request came over plain HTTP.
	Unsupported            Reason = "unsupported"              // The signature needs something that cannot be checked here.
	BodyTooLarge           Reason = "body_too_large"           // The body is too large for its digest to be checked.
	Busy                   Reason = "busy"                     // A limit on fetches or on buffered bodies was reached.
	ReplayStoreUnavailable Reason = "replay_store_unavailable" // The nonce could not be recorded.
	Unverifiable           Reason = "unverifiable"             // The claimed bot cannot be proved by its address.
	UnknownClient          Reason = "unknown_client"           // The client's address is unknown or private.
	AddressesUnavailable   Reason = "addresses_unavailable"    // The bot's address list or DNS gave no answer.
)

// Inconclusive reports whether the verifier could not tell, as opposed to a check having failed.
func (r Reason) Inconclusive() bool {
	switch r {
	case UnknownAgent, UnknownKey, DirectoryUnavailable, UnknownAuthority, InsecureTransport, Unsupported,
		BodyTooLarge, Busy, ReplayStoreUnavailable, Unverifiable, UnknownClient, AddressesUnavailable:
		return true
	default:
		return false
	}
}

// Failure is the outcome of a check. The zero value means that the check passed.
type Failure struct {
	Reason Reason
	// Detail says more, for a log. It may quote the request, but never the server's config or network.
	Detail string
}

// Because returns a failure for this reason.
func (r Reason) Because(detail string) Failure { return Failure{r, detail} }

// Failed reports whether there is a reason.
func (f Failure) Failed() bool { return f.Reason != "" }
