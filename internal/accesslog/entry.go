// Package accesslog reads Caddy's JSON access log. [Parse] reads one line, and [Read] a whole file.
package accesslog

import (
	"bytes"
	"cmp"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Entry is one request. Its strings come from outside, and may hold anything.
type Entry struct {
	// Time is zero if the line has none, or one that cannot be read or believed.
	Time time.Time
	// Client is the client's address as the handler determined it, or else as Caddy did.
	Client string
	// Method, Host and URI are those of the original request, also under forward_auth.
	Method, Host, URI string
	// TLS reports whether the connection to Caddy was encrypted.
	TLS bool
	// UserAgent and SignatureAgent are the first values of those headers.
	UserAgent, SignatureAgent string
	// Status and Size are the response's status code and the bytes of its body.
	Status int
	Size   uint64
	// Verdict is the zero value if the line has no web_bot_auth object.
	Verdict Verdict

	line string // set by Parse, for Request
}

// Verdict is the web_bot_auth object. The fields from Claimed on are empty in logs of the first release.
type Verdict struct {
	Verified                               bool
	Name, Agent, Operator, Purpose, Method string
	Reason                                 reason.Reason
	Detail, ClaimedAgent                   string

	Claimed, ClaimedPurpose string
	Action, Rule            string
	Refused                 bool
}

// No response has a larger status or size, and sums of such sizes do not overflow in practice.
const (
	maxStatus = 999
	maxSize   = 1 << 42
)

// Parse reads one line. An error is a [Problem].
func Parse(line string) (*Entry, error) {
	entry := new(Entry)
	if err := entry.parse(new(decoder), []byte(line)); err != nil {
		return nil, err
	}
	entry.line = line
	return entry, nil
}

func (e *Entry) parse(d *decoder, line []byte) error {
	line = bytes.TrimSpace(line)
	if !bytes.HasPrefix(line, []byte("{")) {
		return otherFormat(string(line))
	}
	*e = Entry{}
	d.reset(line)
	var logger string
	var hasRequest, hasSize bool
	for key := range d.keys {
		switch string(key) {
		case "logger":
			logger = d.text()
		case "ts":
			e.Time = d.time()
		case "request":
			hasRequest = e.parseRequest(d)
		case "status":
			e.Status = int(d.number(maxStatus))
		case "size":
			e.Size, hasSize = uint64(d.number(maxSize)), true
		case "web_bot_auth":
			e.parseVerdict(d)
		default:
			d.skip()
		}
	}
	if !d.valid() {
		return ErrCut
	}
	// Caddy's error log and its debug messages repeat the request and the status, but have no size.
	isAccessLog := strings.HasPrefix(logger, "http.log.access") || (logger == "" && hasSize)
	if !isAccessLog || !hasRequest {
		return ErrOtherEntry
	}
	return nil
}

// parseRequest leaves what the web_bot_auth object has set, if that came first.
func (e *Entry) parseRequest(d *decoder) (found bool) {
	var peer, client string
	for key := range d.keys {
		found = true
		switch string(key) {
		case "remote_ip":
			peer = d.text()
		case "client_ip":
			client = d.text()
		case "method":
			e.Method = cmp.Or(e.Method, d.text())
		case "host":
			e.Host = cmp.Or(e.Host, d.text())
		case "uri":
			e.URI = cmp.Or(e.URI, d.text())
		case "headers":
			e.parseHeaders(d)
		case "tls":
			e.TLS = true
			d.skip()
		default:
			d.skip()
		}
	}
	e.Client = cmp.Or(e.Client, client, peer)
	return found
}

func (e *Entry) parseHeaders(d *decoder) {
	for name := range d.keys {
		switch string(name) {
		case "User-Agent":
			e.UserAgent = d.firstText()
		case "Signature-Agent":
			e.SignatureAgent = d.firstText()
		default:
			d.skip()
		}
	}
}

func (e *Entry) parseVerdict(d *decoder) {
	v := &e.Verdict
	for key := range d.keys {
		switch string(key) {
		case "verified":
			v.Verified = d.boolean()
		case "name":
			v.Name = d.text()
		case "agent":
			v.Agent = d.text()
		case "operator":
			v.Operator = d.text()
		case "purpose":
			v.Purpose = d.text()
		case "method":
			v.Method = d.text()
		case "reason":
			v.Reason = reason.Reason(d.text())
		case "detail":
			v.Detail = d.text()
		case "claimed_agent":
			v.ClaimedAgent = d.text()
		case "claimed":
			v.Claimed = d.text()
		case "claimed_purpose":
			v.ClaimedPurpose = d.text()
		case "action":
			v.Action = d.text()
		case "rule":
			v.Rule = d.text()
		case "refused":
			v.Refused = d.boolean()
		case "client":
			e.Client = cmp.Or(d.text(), e.Client)
		case "request_method":
			e.Method = cmp.Or(d.text(), e.Method)
		case "host":
			e.Host = cmp.Or(d.text(), e.Host)
		case "uri":
			e.URI = cmp.Or(d.text(), e.URI)
		default:
			d.skip()
		}
	}
}
