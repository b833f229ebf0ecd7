package verifier

import (
	"cmp"
	"net/http"

	"github.com/caddy-web-bot-auth/webbotauth/internal/crawler"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Verify returns the request's verdict. It may wait for a bot's keys or addresses when they are
// first needed. If a signature covers the body, it reads r.Body and replaces it with an equal one.
//
// Verifying spends the signature's nonce, so verify each request once, or use [Verifier.VerifyWith].
func (v *Verifier) Verify(r *http.Request) Verdict { return v.VerifyWith(r, new(History)) }

// History lets one request be verified several times, by one verifier or by several, without being
// taken for a replay of itself. The zero value is ready. It must not be used for a second request.
type History struct{ signatures *signature.History }

// VerifyWith is like [Verifier.Verify], but shares history with the request's other verifications.
func (v *Verifier) VerifyWith(r *http.Request, history *History) Verdict {
	signed, certified, claim := v.offers(r)
	if !signed && !certified && claim == nil {
		return Verdict{} // a person's request ends here
	}
	return v.decide(r, history, signed, certified, claim, nil)
}

// offers says which methods the request gives something to work with.
func (v *Verifier) offers(r *http.Request) (signed, certified bool, claim *tokenClaim) {
	signed = len(r.Header["Signature-Input"]) > 0
	certified = r.TLS != nil && len(r.TLS.PeerCertificates) > 0 && v.certificates.Any()
	if v.tokens != nil {
		if lines := r.Header["User-Agent"]; len(lines) > 0 {
			claim, _ = v.tokens.Find(lines[0])
		}
	}
	return signed, certified, claim
}

// decide is the whole security argument. Each method yields a bot and its evidence, or a failure:
//
//  1. A signature must pass the list of checks in internal/signature/checks.go. Whether it was made
//     for this site is decided by Receive, in internal/site.
//  2. A client certificate must pass Verify, in internal/clientcert.
//  3. The bot that the User-Agent names must pass Prove, in internal/crawler.
//
// Every finding then goes through consider, which applies `deny` and keeps the best. A weaker method
// is tried only while no bot has been verified by name.
func (v *Verifier) decide(r *http.Request, history *History, signed, certified bool, claim *tokenClaim, trace *Trace) (best Verdict) {
	if signed {
		var results [signature.MaxChecked]signature.Result
		for _, result := range v.checkSignatures(results[:0], r, history, trace) {
			v.consider(&best, v.bySignature(&result))
		}
	}
	if certified && best.Name == "" {
		v.consider(&best, v.byCertificate(r))
	}
	if claim != nil {
		if best.Name == "" {
			v.consider(&best, v.byAddress(r, claim))
		}
		best.Claim.Crawler, best.Claim.Token = claim.bot.Name, claim.token
	}
	return best
}

// consider makes found the best verdict if it ranks above it. Of equals the earlier stays, and so
// the stronger method's. What either claims is kept, since a claim is enough to refuse.
func (v *Verifier) consider(best *Verdict, found Verdict) {
	if found.Verified() && v.denies(found.Name, found.Agent, found.KeyID) {
		found = failed(reason.Denied.Because("the bot or its key is denied"), found.Claim)
	}
	other := found.Claim
	if found.rank() > best.rank() {
		other, *best = best.Claim, found
	}
	best.Claim.Name, best.Claim.Agent = cmp.Or(best.Claim.Name, other.Name), cmp.Or(best.Claim.Agent, other.Agent)
}

func (v *Verdict) rank() int {
	switch {
	case v.Name != "":
		return 4
	case v.Method != "":
		return 3
	case v.Reason == reason.Impostor:
		return 2
	case v.Reason != "":
		return 1
	}
	return 0
}

func failed(failure reason.Failure, claim Claim) Verdict {
	return Verdict{Reason: failure.Reason, Detail: failure.Detail, Claim: claim}
}

// proved gives a bot the same identity whichever method proved it. The bot is nil for a signer
// that has no name.
func proved(bot *Bot, method Method, claim Claim) Verdict {
	if bot == nil {
		return Verdict{Method: method, Claim: claim}
	}
	return Verdict{Name: bot.Name, Operator: bot.Operator, Purpose: bot.Purpose, Method: method, Claim: claim}
}

func (v *Verifier) checkSignatures(results []signature.Result, r *http.Request, history *History, trace *Trace) []signature.Result {
	if history.signatures == nil {
		history.signatures = new(signature.History)
	}
	request := signature.Request{HTTP: r, Now: v.now(), History: history.signatures}
	request.Message, request.Site = v.site.Receive(r)
	if trace != nil {
		return v.signatures.Check(results, &request, &trace.Signatures)
	}
	results = v.signatures.Check(results, &request, nil)
	if request.Site.Failed() && len(results) > 0 && results[0].Failure == request.Site {
		v.warnOfSite(r, &request)
	}
	return results
}

func (v *Verifier) bySignature(result *signature.Result) Verdict {
	claim := Claim{Name: result.Name, Agent: result.ClaimedAgent}
	if result.Failed() {
		return failed(result.Failure, claim)
	}
	verdict := proved(v.named(result.Name), BySignature, claim)
	verdict.Agent, verdict.Domain, verdict.KeyID = result.Signer.URL.ID, result.Signer.URL.Domain(), result.Key.Thumbprint
	verdict.Operator, verdict.Use = cmp.Or(result.For, verdict.Operator), result.Use
	return verdict
}

func (v *Verifier) byCertificate(r *http.Request) Verdict {
	result := v.certificates.Check(r.TLS.PeerCertificates, v.now())
	if result.Err != nil {
		return failed(reason.BadCertificate.Because(result.Err.Error()), Claim{Name: result.Name})
	}
	verdict := proved(v.named(result.Name), ByCertificate, Claim{Name: result.Name})
	verdict.KeyID = result.Thumbprint
	return verdict
}

func (v *Verifier) byAddress(r *http.Request, c *tokenClaim) Verdict {
	claim := Claim{Name: c.bot.Name}
	if len(v.signatures.Required) > 0 || v.needsNonce(c.bot) {
		return failed(reason.Unverifiable.Because("this site's rules ask for what only a signature can give"), claim)
	}
	evidence, failure := c.crawler.Prove(r.Context(), v.site.Client(r))
	if failure.Reason == reason.UnknownClient && !site.IsEarlyData(r) {
		v.warnOfUnknownClient(r)
	}
	switch {
	case failure.Failed():
		return failed(failure, claim)
	case evidence == crawler.Resolved:
		return proved(c.bot, ByDNS, claim)
	}
	return proved(c.bot, ByAddress, claim)
}
