package access

import (
	"net/http"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// retryAfterOutage is how long a bot should wait when its proof could not be checked.
const retryAfterOutage = 30 * time.Second

// Require admits only the verified bots that the option selects, and everyone if it is not set.
// Observe does not change it.
func (r *Rules) Require(req *Request) Decision {
	if len(r.require.entries) == 0 || r.require.Selects(req.Verdict) {
		return Decision{}
	}
	d := Decision{Status: r.refusalStatus(req.Verdict), Rule: r.requireRule}
	switch d.Status {
	case http.StatusForbidden, http.StatusTooManyRequests:
		d.AskSignature = true
	case http.StatusServiceUnavailable:
		d.RetryAfter = retryAfterOutage
	}
	return d
}

// refusalStatus is 403, unless the sender may be one that would be admitted and can act on more.
func (r *Rules) refusalStatus(v *verifier.Verdict) int {
	id, status := r.bots.claimed(v.Claim.Name, v.Claim.Agent), http.StatusForbidden
	switch v.Reason {
	case reason.Replayed:
		status = http.StatusTooManyRequests
	case reason.BodyTooLarge:
		status = http.StatusRequestEntityTooLarge
	case reason.DirectoryUnavailable, reason.Busy, reason.ReplayStoreUnavailable:
		status = http.StatusServiceUnavailable
	case reason.AddressesUnavailable, reason.UnknownClient:
		id, status = r.bots.claimed(v.Claim.Crawler, ""), http.StatusServiceUnavailable
	default:
	}
	if r.require.find(&id) == nil {
		return http.StatusForbidden
	}
	return status
}
