// Package explain says why a request got its verdict. It never changes one.
package explain

import (
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Explanation holds nothing from the verifier's config: no name, operator or purpose.
type Explanation struct {
	// Request is the method and the URL, as the verifier saw them.
	Request string `json:"request"`
	Outcome
	// Cause is the likely cause of a failure, and its fix.
	Cause string `json:"cause,omitempty"`
	// Method, Agent and KeyID are set only for a verified request.
	Method     verifier.Method `json:"method,omitempty"`
	Agent      string          `json:"agent,omitempty"`
	KeyID      string          `json:"keyid,omitempty"`
	Signatures []Signature     `json:"signatures"`
}

// Outcome is the verdict on a request or on one signature.
type Outcome struct {
	Status verifier.Status `json:"status"`
	Reason reason.Reason   `json:"reason,omitempty"`
	Detail string          `json:"detail,omitempty"`
}

// Signature is how one signature fared.
type Signature struct {
	Label string `json:"label"`
	Outcome
	ClaimedAgent string `json:"claimed_agent,omitempty"`
	// Checks are in order, and end with the first that failed.
	Checks []Check `json:"checks"`
	Base   string  `json:"base,omitempty"`
	// Mistake names the signer's mistake under which the signature would have matched.
	Mistake string `json:"mistake,omitempty"`
}

// Check is one step of verification.
type Check struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
}

func outcomeOf(failure reason.Failure, verified bool) Outcome {
	status := verifier.Verdict{Reason: failure.Reason}.Status()
	if verified {
		status = verifier.Verified
	}
	return Outcome{status, failure.Reason, failure.Detail}
}

// Of explains a verdict in full, for someone who has all of the request.
func Of(trace *verifier.Trace) *Explanation { return build(trace, &trace.Verdict) }

// ForSender explains the verdict that a server gave, to whoever sent the request. The trace is that
// of a second verification.
func ForSender(trace *verifier.Trace, given *verifier.Verdict) *Explanation {
	if trace.Site.Failed() {
		withholdHost(trace)
	}
	e, reports := build(trace, given), trace.Signatures
	if again := trace.Verdict; again.Reason != given.Reason || again.Status() != given.Status() {
		e.Cause = "The checks below were run a second time, with another outcome: the request or the keys changed after the verdict was given."
	}
	for i, report := range reports {
		s := &e.Signatures[i]
		switch {
		case !report.Failed() || !slices.ContainsFunc(report.Signature.Components, foreign):
		case s.Base != "":
			s.Base = withhold(s.Base, report.Signature.Components)
		case report.BaseFailed: // the base could not be built, and the error would describe the field
			const detail = "a covered component is missing, or cannot be read as it is covered"
			if e.Detail == s.Detail {
				e.Detail = detail
			}
			s.Detail = detail
		}
	}
	return e
}

// withholdHost hides a host that is not the site's. It may be the internal name that a proxy put there.
func withholdHost(trace *verifier.Trace) {
	const withheld = "(withheld)"
	if authority := trace.Message.Authority(); authority != "" {
		for i := range trace.Signatures {
			trace.Signatures[i].Base = strings.ReplaceAll(trace.Signatures[i].Base, authority, withheld)
		}
	}
	trace.Message.Host = withheld
}

func build(trace *verifier.Trace, verdict *verifier.Verdict) *Explanation {
	m, reports := &trace.Message, trace.Signatures
	e := &Explanation{
		Request: strings.TrimSuffix(m.Method+" "+m.Scheme+"://"+m.Authority()+m.Path()+"?"+m.Query(), "?"),
		Outcome: outcomeOf(verdict.Reason.Because(verdict.Detail), verdict.Verified()), Cause: causeOf(trace, verdict),
		Method: verdict.Method, Agent: verdict.Agent, KeyID: verdict.KeyID, Signatures: make([]Signature, len(reports)),
	}
	for i, report := range reports {
		s := Signature{Label: report.Signature.Label, Outcome: outcomeOf(report.Failure, !report.Failed()), ClaimedAgent: report.ClaimedAgent, Base: report.Base}
		for _, name := range report.Passed {
			s.Checks = append(s.Checks, Check{name, true})
		}
		if report.Failed() {
			s.Checks = append(s.Checks, Check{report.Stopped, false})
		}
		e.Signatures[i] = s
	}
	// Only one signature is diagnosed, which bounds the work that a forged request can cause.
	if i := slices.IndexFunc(e.Signatures, func(s Signature) bool { return s.Reason == reason.BadSignature }); i >= 0 {
		if m := diagnose(reports[i].Signature, reports[i].Tried, reports[i].Base, m); m != nil {
			e.Signatures[i].Mistake = m.name
			if i == 0 && e.Reason == reason.BadSignature {
				e.Cause = m.cause
			}
		}
	}
	return e
}

// sendersOwn are the fields that come from the sender, whatever stands between it and the server.
var sendersOwn = []string{
	"accept", "accept-encoding", "accept-language", "content-digest", "content-length", "content-type",
	"date", "from", "referer", "signature", "signature-agent", "signature-input", "user-agent",
}

func foreign(c httpsig.Component) bool {
	return !strings.HasPrefix(c.Name, "@") && !slices.Contains(sendersOwn, c.Name)
}

// withhold hides the values of other fields. Anyone can claim to cover a field, so without this the
// base would show what a proxy added: an internal address, or the secret that it shares with the server.
func withhold(base string, components []httpsig.Component) string {
	lines := strings.Split(base, "\n")
	for i, c := range components {
		if foreign(c) {
			lines[i] = c.String() + ": (withheld until the signature verifies)"
		}
	}
	return strings.Join(lines, "\n")
}
