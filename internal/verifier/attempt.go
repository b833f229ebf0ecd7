package verifier

import (
	"cmp"
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// attempt is one signature on its way through the checks.
type attempt struct {
	verifier  *Verifier
	request   *Request
	fields    *fields
	index     int
	signature *httpsig.Signature
	agents    *agentField  // nil without Signature-Agent
	member    *agentMember // the one that belongs to this signature, if any
	listed    *Agent       // the verifier's entry for member, if any
	claim     Claim

	// The checks fill these in.
	lines []byte // the signature base, but for its last line
	agent *Agent
	key   *keys.Key
	tried struct { // the last key given to signedBy
		key       *keys.Key
		algorithm httpsig.Algorithm // that it signed with; empty if it did not sign
	}
}

// attempts are pooled for the sake of their buffer.
var attempts = sync.Pool{New: func() any { return &attempt{lines: make([]byte, 0, 1024)} }}

func (a *attempt) release() {
	*a = attempt{lines: a.lines[:0]}
	if cap(a.lines) <= 32<<10 {
		attempts.Put(a)
	}
}

func (a *attempt) begin(v *Verifier, r *Request, f *fields, index int) {
	*a = attempt{verifier: v, request: r, fields: f, index: index, signature: &f.signatures[index], lines: a.lines[:0]}
	if a.agents = parseAgentField(r.Message.Header); a.agents == nil {
		return
	}
	if a.member = a.agents.memberOf(a.signature); a.member != nil {
		a.claim.Agent = a.member.url.ID
		if a.listed = v.Listed[a.claim.Agent]; a.listed != nil {
			a.claim.Name = a.listed.Name
		}
	}
}

func (a *attempt) run(reports *[]Report) (verdict Verdict) {
	done := 0
	for ; done < len(checks); done++ {
		if verdict.Failure = checks[done].run(a); verdict.Failed() {
			break
		}
	}
	verdict.Claim = a.claim
	if !verdict.Failed() {
		verdict.Identity = a.identity()
		a.prepareForNext()
	}
	if reports != nil {
		*reports = append(*reports, a.report(verdict, done))
	}
	return verdict
}

func (a *attempt) identity() Identity {
	id := Identity{
		Name: a.claim.Name, Agent: a.agent.URL.ID, Domain: a.agent.URL.Domain(), KeyID: a.key.Thumbprint,
		Operator: a.agent.Operator, Purpose: a.agent.Purpose, Method: BySignature,
	}
	if coversForwarded(a.signature) {
		f := parseForwarded(a.request.Message.Header["Forwarded"])
		id.Operator, id.Use = cmp.Or(f.operatorAmong(a.agent.Intermediary), id.Operator), f.use
	}
	return id
}

// share names whose part of the nonce store and the body budget the request uses.
func (a *attempt) share() replay.Share {
	if a.agent.Discovered {
		return replay.Share{Class: replay.Discovered}
	}
	return replay.Share{Name: cmp.Or(a.agent.URL.ID, a.claim.Name)}
}

func (a *attempt) report(verdict Verdict, done int) Report {
	report := Report{Signature: a.signature, Verdict: verdict, Key: a.key}
	for _, check := range checks[:done] {
		report.Passed = append(report.Passed, check.name)
	}
	if done < len(checks) {
		report.Failed = checks[done].name
	}
	if a.signature.Err == nil {
		base, _ := a.signature.AppendBase(nil, &a.request.Message) // a check reports the error
		report.Base = string(base)
	}
	return report
}
