package signature

import (
	"cmp"
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// attempt takes the signatures of one request through the checks, one after another.
type attempt struct {
	fields fields
	buffer []byte     // for lines
	use    replay.Use // of the nonce
	subject
	progress
}

// subject is what is known of the request.
type subject struct {
	checker *Checker
	request Request
	history History

	// The site is asked for these when they are first needed.
	message               httpsig.Message
	siteFailure           reason.Failure
	sender                address.Client
	received, foundSender bool
}

// progress is what is known of the signature that is being checked.
type progress struct {
	index     int
	signature *httpsig.Signature
	member    *agentMember // the one that belongs to this signature, if any
	listed    *Signer      // the site's entry for member, if any

	// The checks fill these in.
	lines      []byte // the signature base, but for its last line; nil until it is built
	baseFailed bool
	signer     *Signer
	key        *keys.Key
	tried      struct { // the last key given to signedBy
		key       *keys.Key
		algorithm httpsig.Algorithm // that it signed with; empty if it did not sign
	}
	result Result
}

// attempts are pooled for the sake of their buffers.
var attempts = sync.Pool{New: func() any { return &attempt{buffer: make([]byte, 0, 1024)} }}

func (a *attempt) release() {
	a.subject, a.progress = subject{}, progress{}
	if cap(a.buffer) <= 32<<10 {
		attempts.Put(a)
	}
}

// receive fills in message and siteFailure.
func (s *subject) receive() {
	if !s.received {
		s.siteFailure, s.received = s.checker.Site.Receive(s.request.HTTP, &s.message), true
	}
}

func (s *subject) client() *address.Client {
	if !s.foundSender {
		s.sender, s.foundSender = s.checker.Site.Client(s.request.HTTP), true
	}
	return &s.sender
}

// buildLines sets a.lines, unless the request lacks something that the signature covers.
func (a *attempt) buildLines() error {
	if a.lines != nil {
		return nil
	}
	lines, err := a.signature.AppendComponents(a.buffer[:0], &a.message)
	if err != nil {
		return err
	}
	a.lines, a.buffer = lines, lines
	return nil
}

func (a *attempt) begin(index int) {
	if index > 0 {
		a.progress = progress{}
	}
	a.index, a.signature = index, &a.fields.signatures[index]
	if a.fields.agents == nil {
		return
	}
	if a.member = a.fields.agents.memberOf(a.signature); a.member != nil {
		a.listed = a.checker.Listed[a.member.url.ID]
	}
}

// run returns how many of the checks the signature passed.
func (a *attempt) run() (done int) {
	for i := range checks {
		if failure := checks[i].run(a); failure.Failed() {
			a.result.Failure = failure
			return i
		}
	}
	return len(checks)
}

// conclude fills in the rest of the result.
func (a *attempt) conclude() {
	result := &a.result
	if claimed := cmp.Or(a.signer, a.listed); claimed != nil {
		result.Name = claimed.Name
	}
	if a.member != nil {
		result.ClaimedAgent = a.member.url.ID
	}
	if result.Failed() {
		return
	}
	result.Signer, result.Key = a.signer, a.key
	if coversForwarded(a.signature) {
		forwarded := parseForwarded(a.message.Header["Forwarded"])
		result.For, result.Use = forwarded.operatorAmong(a.signer.Intermediary), forwarded.use
	}
	a.prepareForNext()
}

func (a *attempt) report(done int) {
	report := Report{Result: a.result, Signature: new(a.signature.Clone()), Tried: a.key, BaseFailed: a.baseFailed}
	for _, check := range checks[:done] {
		report.Passed = append(report.Passed, check.name)
	}
	if done < len(checks) {
		report.Stopped = checks[done].name
	}
	if a.signature.Err == nil {
		a.receive()
		base, _ := a.signature.AppendBase(nil, &a.message) // the error is the failure, or comes after it
		report.Base = string(base)
	}
	*a.request.Reports = append(*a.request.Reports, report)
}
