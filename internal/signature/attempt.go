package signature

import (
	"cmp"
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// attempt takes the signatures of one request through the checks, one after another.
type attempt struct {
	checker     *Checker
	request     Request
	fields      fields
	sender      address.Client
	foundSender bool
	lines       []byte // the signature base, but for its last line
	progress
}

// progress is what is known of the signature that is being checked.
type progress struct {
	index     int
	signature *httpsig.Signature
	agents    *agentField  // nil without Signature-Agent
	member    *agentMember // the one that belongs to this signature, if any
	listed    *Signer      // the site's entry for member, if any

	// The checks fill these in.
	signer *Signer
	key    *keys.Key
	tried  struct { // the last key given to signedBy
		key       *keys.Key
		algorithm httpsig.Algorithm // that it signed with; empty if it did not sign
	}
}

// attempts are pooled for the sake of their buffers.
var attempts = sync.Pool{New: func() any { return &attempt{lines: make([]byte, 0, 1024)} }}

func (a *attempt) release() {
	a.checker, a.request, a.progress, a.foundSender = nil, Request{}, progress{}, false
	if cap(a.lines) <= 32<<10 {
		attempts.Put(a)
	}
}

func (a *attempt) client() address.Client {
	if !a.foundSender {
		a.sender, a.foundSender = a.checker.ClientOf(a.request.HTTP), true
	}
	return a.sender
}

func (a *attempt) begin(index int) {
	a.lines = a.lines[:0]
	a.progress = progress{index: index, signature: &a.fields.signatures[index], agents: parseAgentField(a.request.Message.Header)}
	if a.agents == nil {
		return
	}
	if a.member = a.agents.memberOf(a.signature); a.member != nil {
		a.listed = a.checker.Listed[a.member.url.ID]
	}
}

func (a *attempt) run(reports *[]Report) (result Result) {
	done := 0
	for ; done < len(checks); done++ {
		if result.Failure = checks[done].run(a); result.Failed() {
			break
		}
	}
	if claimed := cmp.Or(a.signer, a.listed); claimed != nil {
		result.Name = claimed.Name
	}
	if a.member != nil {
		result.ClaimedAgent = a.member.url.ID
	}
	if !result.Failed() {
		result.Signer, result.Key = a.signer, a.key
		if coversForwarded(a.signature) {
			forwarded := parseForwarded(a.request.Message.Header["Forwarded"])
			result.For, result.Use = forwarded.operatorAmong(a.signer.Intermediary), forwarded.use
		}
		a.prepareForNext()
	}
	if reports != nil {
		*reports = append(*reports, a.report(result, done))
	}
	return result
}

func (a *attempt) report(result Result, done int) Report {
	report := Report{Result: result, Signature: new(a.signature.Clone()), Tried: a.key}
	for _, check := range checks[:done] {
		report.Passed = append(report.Passed, check.name)
	}
	if done < len(checks) {
		report.Stopped = checks[done].name
	}
	if a.signature.Err == nil {
		base, err := a.signature.AppendBase(nil, &a.request.Message)
		report.Base, report.BaseFailed = string(base), err != nil && result.Failure == componentFailure(err)
	}
	return report
}
