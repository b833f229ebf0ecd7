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
// taken for a replay of itself. The zero value is ready. It must not be used for a second request,
// nor by two goroutines at once.
type History struct{ signatures signature.History }

// VerifyWith is like [Verifier.Verify], but shares history with the request's other verifications.
func (v *Verifier) VerifyWith(r *http.Request, history *History) (verdict Verdict) {
	v.decide(&verdict, r, history, nil)
	return verdict
}

// VerifyInto is like [Verifier.VerifyWith], but saves copying the verdict.
func (v *Verifier) VerifyInto(verdict *Verdict, r *http.Request, history *History) {
	*verdict = Verdict{}
	v.decide(verdict, r, history, nil)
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
func (v *Verifier) decide(best *Verdict, r *http.Request, history *History, reports *[]signature.Report) {
	if len(r.Header["Signature-Input"]) > 0 {
		request := signature.Request{HTTP: r, Now: v.now(), Reports: reports}
		v.signatures.Check(&request, &history.signatures, func(result *signature.Result) {
			if reports == nil && result.Failed() {
				v.warnOfSite(r, result.Failure)
			}
			v.considerSignature(best, result)
		})
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 && v.certificates.Any() && best.Name == "" {
		v.considerCertificate(best, r)
	}
	if claim := v.claimOf(r); claim != nil {
		if best.Name == "" {
			v.considerAddress(best, r, claim)
		}
		best.Claim.Crawler, best.Claim.Token = claim.bot.Name, claim.token
	}
}

// claimOf returns the known bot that the User-Agent names, or nil.
func (v *Verifier) claimOf(r *http.Request) (claim *tokenClaim) {
	if v.tokens == nil {
		return nil
	}
	if lines := r.Header["User-Agent"]; len(lines) > 0 {
		claim, _ = v.tokens.Find(lines[0])
	}
	return claim
}

// consider makes found the best verdict if it ranks above it. Of equals the earlier stays, and so
// the stronger method's. What either claims is kept, since a claim is enough to refuse.
func (v *Verifier) consider(best, found *Verdict) {
	if found.Method != "" && v.denies(found.Name, found.Agent, found.KeyID) {
		found = &Verdict{Reason: reason.Denied, Detail: "the bot or its key is denied", Claim: found.Claim}
	}
	name, agent := found.Claim.Name, found.Claim.Agent
	if found.rank() > best.rank() {
		name, agent, *best = best.Claim.Name, best.Claim.Agent, *found
	}
	if best.Claim.Name == "" {
		best.Claim.Name = name
	}
	if best.Claim.Agent == "" {
		best.Claim.Agent = agent
	}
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

func (v *Verdict) fail(failure reason.Failure) { v.Reason, v.Detail = failure.Reason, failure.Detail }

// prove gives a bot the same identity whichever method proved it. The bot is nil for a signer
// that has no name.
func (v *Verdict) prove(bot *Bot, method Method) {
	if v.Method = method; bot != nil {
		v.Name, v.Operator, v.Purpose = bot.Name, bot.Operator, bot.Purpose
	}
}

func (v *Verifier) considerSignature(best *Verdict, result *signature.Result) {
	found := Verdict{Claim: Claim{Name: result.Name, Agent: result.ClaimedAgent}}
	if result.Failed() {
		found.fail(result.Failure)
	} else {
		found.prove(v.named(result.Name), BySignature)
		found.Agent, found.Domain, found.KeyID = result.Signer.URL.ID, result.Signer.URL.Domain(), result.Key.Thumbprint
		found.Operator, found.Use = cmp.Or(result.For, found.Operator), result.Use
	}
	v.consider(best, &found)
}

func (v *Verifier) considerCertificate(best *Verdict, r *http.Request) {
	result := v.certificates.Check(r.TLS.PeerCertificates, v.now())
	found := Verdict{Claim: Claim{Name: result.Name}}
	if result.Err != nil {
		found.fail(reason.BadCertificate.Because(result.Err.Error()))
	} else {
		found.prove(v.named(result.Name), ByCertificate)
		found.KeyID = result.Thumbprint
	}
	v.consider(best, &found)
}

func (v *Verifier) considerAddress(best *Verdict, r *http.Request, c *tokenClaim) {
	found := Verdict{Claim: Claim{Name: c.bot.Name}}
	if method, failure := v.proveAddress(r, c); failure.Failed() {
		found.fail(failure)
	} else {
		found.prove(c.bot, method)
	}
	v.consider(best, &found)
}

// proveAddress returns the method by which the claim is proved, unless it also returns a failure.
func (v *Verifier) proveAddress(r *http.Request, c *tokenClaim) (Method, reason.Failure) {
	if len(v.signatures.Required) > 0 || v.needsNonce(c.bot) {
		return "", reason.Unverifiable.Because("this site's rules ask for what only a signature can give")
	}
	evidence, failure := c.crawler.Prove(r.Context(), v.site.Client(r))
	if failure.Reason == reason.UnknownClient && !site.IsEarlyData(r) {
		v.warnOfUnknownClient(r)
	}
	if evidence == crawler.Resolved {
		return ByDNS, failure
	}
	return ByAddress, failure
}
