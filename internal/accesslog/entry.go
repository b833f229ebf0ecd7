// Package accesslog reads Caddy's JSON access log. [Parse] reads one line, and [Read] a whole file.
package accesslog

import (
	"cmp"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Entry is one request. Its strings may share the memory of the whole line, so clone those that are kept.
// They come from outside, and may hold anything.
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

	request string // the JSON object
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
	if err := entry.parse(line); err != nil {
		return nil, err
	}
	return entry, nil
}

func (e *Entry) parse(line string) error {
	line = strings.TrimSpace(line)
	if !strings.HasPrefix(line, "{") {
		return otherFormat(line)
	}
	if !validJSON(line) {
		return ErrCut
	}
	*e = Entry{}
	var logger, verdict string
	var hasSize bool
	for key, value := range members(line) {
		switch key {
		case "logger":
			logger = text(value)
		case "ts":
			e.Time = parseTime(value)
		case "request":
			e.request = value
		case "status":
			e.Status = int(number(value, maxStatus))
		case "size":
			e.Size, hasSize = number(value, maxSize), true
		case "web_bot_auth":
			verdict = value
		}
	}
	// Caddy's error log and its debug messages repeat the request and the status, but have no size.
	isAccessLog := strings.HasPrefix(logger, "http.log.access") || (logger == "" && hasSize)
	if !isAccessLog || !strings.HasPrefix(e.request, "{") {
		return ErrOtherEntry
	}
	e.parseRequest()
	e.parseVerdict(verdict)
	return nil
}

func (e *Entry) parseRequest() {
	for key, value := range members(e.request) {
		switch key {
		case "remote_ip":
			e.Client = cmp.Or(e.Client, text(value))
		case "client_ip":
			e.Client = cmp.Or(text(value), e.Client)
		case "method":
			e.Method = text(value)
		case "host":
			e.Host = text(value)
		case "uri":
			e.URI = text(value)
		case "tls":
			e.TLS = true
		case "headers":
			e.parseHeaders(value)
		}
	}
}

func (e *Entry) parseHeaders(object string) {
	for name, values := range members(object) {
		switch name {
		case "User-Agent":
			e.UserAgent = first(values)
		case "Signature-Agent":
			e.SignatureAgent = first(values)
		}
	}
}

func (e *Entry) parseVerdict(object string) {
	v := &e.Verdict
	for key, raw := range members(object) {
		value := text(raw)
		if value == "" && raw != "true" {
			continue
		}
		switch key {
		case "verified":
			v.Verified = raw == "true"
		case "name":
			v.Name = value
		case "agent":
			v.Agent = value
		case "operator":
			v.Operator = value
		case "purpose":
			v.Purpose = value
		case "method":
			v.Method = value
		case "reason":
			v.Reason = reason.Reason(value)
		case "detail":
			v.Detail = value
		case "claimed_agent":
			v.ClaimedAgent = value
		case "claimed":
			v.Claimed = value
		case "claimed_purpose":
			v.ClaimedPurpose = value
		case "action":
			v.Action = value
		case "rule":
			v.Rule = value
		case "refused":
			v.Refused = raw == "true"
		case "client":
			e.Client = value
		case "request_method":
			e.Method = value
		case "host":
			e.Host = value
		case "uri":
			e.URI = value
		}
	}
}
