package explain

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// LogLine is a request as Caddy's access log has it.
type LogLine struct {
	*accesslog.Entry
	// filtered is set if the log has a Signature-Input without the Signature that goes with it.
	filtered bool
}

// logStart also finds a line in the console format or behind a prefix, so that the error can name that.
var logStart = regexp.MustCompile(`^(\{|[^\n]*(\thttp\.log\.access| \{"level":))`)

// IsLogLine tells a line of the access log from a raw request.
func IsLogLine(text string) bool { return logStart.MatchString(strings.TrimSpace(text)) }

// ParseLogLine reads one entry, which may be spread over several lines as jq prints it.
func ParseLogLine(text string) (*LogLine, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "\n{") {
		return nil, errors.New("the text has several log entries; give one, as `tail -n 1` does")
	}
	entry, err := accesslog.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("reading the log entry: %w", err)
	}
	return &LogLine{Entry: entry}, nil
}

// AsReceived returns the request as it came to Caddy, from whatever proxy stood before it.
func (l *LogLine) AsReceived() (*http.Request, error) {
	r, err := l.Received()
	if err != nil {
		return nil, err
	}
	if r.RemoteAddr == "@" {
		r = r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.UnixAddr{Net: "unix"}))
	}
	l.complete(r, l.TLS)
	return r, nil
}

// AsSent returns the request as its client sent it, for a verifier that knows of no proxies.
func (l *LogLine) AsSent() (*http.Request, error) {
	r, err := l.Request()
	if err != nil {
		return nil, err
	}
	r.RemoteAddr = net.JoinHostPort(l.Client, "0")
	l.complete(r, l.TLS || strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "https"))
	return r, nil
}

// complete puts in a signature that cannot match for each that was filtered out, so that the checks
// which come before the match can still run.
func (l *LogLine) complete(r *http.Request, secure bool) {
	if secure {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true, ServerName: site.Hostname(r.Host)}
	}
	// A filter may also have replaced the value with a word or a hash. The server would have called that malformed.
	if strings.Contains(r.Header.Get("Signature"), "=:") || (r.Header["Signature"] != nil && l.Verdict.Reason == reason.Malformed) {
		return
	}
	inputs, err := httpsig.ParseDictionary(r.Header["Signature-Input"])
	if err != nil {
		return
	}
	for _, label := range inputs.Names() {
		if !l.filtered {
			r.Header.Del("Signature")
		}
		l.filtered = true
		r.Header.Add("Signature", label+"=:AAAA:")
	}
}

// HasVerdict reports whether a handler has recorded a verdict or a rule in the line.
func (l *LogLine) HasVerdict() bool { return l.Verdict != accesslog.Verdict{} }

// Reconcile sets a report beside what the server logged. The log's outcome stands wherever the run
// could not know better, which without the server's config is everywhere.
func (l *LogLine) Reconcile(r *Report, trace *verifier.Trace, withConfig bool) {
	gaps := l.markUnchecked(r, trace)
	if gap := l.serverOnly(r); gap != "" {
		gaps = append(gaps, gap)
	}
	r.Notes = append(r.Notes, gaps...)
	logged, refusal := l.outcome(), l.refusal()
	differs := logged.Status != r.Status || logged.Reason != r.Reason
	switch {
	case !l.HasVerdict():
		if len(gaps) > 0 && (r.Reason == reason.BadSignature || r.Reason == reason.BadDigest) {
			r.Outcome, r.Cause = unchecked, "The log line has no verdict, and too little of the request to reach one."
		}
	case !withConfig:
		r.Notes = append(r.Notes, "The verdict is the log's. With --config, it is reached again by that site's trust and rules.")
		l.adopt(r, trace, differs)
	case len(gaps) > 0:
		r.Notes = append(r.Notes, "The verdict is therefore the log's.")
		l.adopt(r, trace, differs)
	case refusal.Action == access.Limited && r.Rule == "" && !differs:
		r.Refusal = refusal
		r.Notes = append(r.Notes, "Only the server knows its budgets, so the rule is the log's.")
	case differs || refusal.Rule != r.Rule || refusal.Refused != r.Refused:
		was := cmp.Or(string(logged.Reason), string(logged.Status))
		if refusal.Rule != "" {
			was += fmt.Sprintf(", with the rule %q", refusal.Rule)
		}
		r.Notes = append(r.Notes, "The server logged another outcome: "+was+". The config, keys, lists or DNS differ from what it had then.")
	}
}

var unchecked = Outcome{verifier.Unverified, reason.Unsupported, "the log lacks what the next check needs"}

// markUnchecked takes back each failure that comes only from what a log leaves out, and says what that is.
func (l *LogLine) markUnchecked(r *Report, trace *verifier.Trace) (gaps []string) {
	for i := range trace.Signatures {
		gap := l.missingFor(&trace.Signatures[i], trace.Message.Header)
		if gap == "" {
			continue
		}
		s := &r.Signatures[i]
		s.Outcome, s.Checks = unchecked, s.Checks[:len(s.Checks)-1]
		if !slices.Contains(gaps, gap) {
			gaps = append(gaps, gap)
		}
	}
	return gaps
}

func (l *LogLine) missingFor(report *signature.Report, header http.Header) string {
	redacted := func(c httpsig.Component) bool { return header.Get(c.Name) == "REDACTED" }
	switch {
	case report.Reason == reason.BadDigest:
		return "A log has no body, so the digest cannot be checked."
	case report.Reason != reason.BadSignature:
		return ""
	case l.filtered:
		return "The log has no Signature header, so the signature cannot be matched, and a signer's mistake cannot be named."
	case slices.ContainsFunc(report.Signature.Components, redacted):
		return "The log hides a header that the signature covers, so the signature cannot be matched."
	}
	return ""
}

// serverOnly says why the logged verdict cannot be reached again, if it rests on more than the line.
func (l *LogLine) serverOnly(r *Report) string {
	switch v := l.Verdict; {
	case v.Method == string(verifier.ByCertificate) || v.Reason == reason.BadCertificate:
		return "A log has no client certificate, so that cannot be checked."
	case v.Verified && r.Reason == reason.Expired && r.Time.Equal(l.Time):
		return "A line is logged when its response ends, and the signature had expired by then. --at gives an earlier time."
	case v.Reason == reason.Replayed || v.Reason == reason.ReplayStoreUnavailable || v.Reason == reason.Busy:
		if r.Status == verifier.Verified {
			return "Only the server knows which nonces were spent, and how busy it was."
		}
	}
	return ""
}

func (l *LogLine) outcome() Outcome {
	return outcomeOf(l.Verdict.Reason.Because(l.Verdict.Detail), l.Verdict.Verified)
}

func (l *LogLine) refusal() Refusal {
	refusal := Refusal{Action: access.Action(l.Verdict.Action), Rule: l.Verdict.Rule, Refused: l.Verdict.Refused}
	if refusal.Refused {
		refusal.Answer = l.Status
	}
	return refusal
}

// adopt gives the report the log's outcome. If the run came to the same, its cause is the more precise.
func (l *LogLine) adopt(r *Report, trace *verifier.Trace, differs bool) {
	v := l.Verdict
	if differs {
		r.Cause = causeOf(trace, &verifier.Verdict{Method: verifier.Method(v.Method), Reason: v.Reason})
	}
	if l.filtered && v.Reason == reason.BadSignature {
		r.Cause = "The request is forged, the signer made a mistake, or a proxy changed what was signed. To tell which, explain a request that has its Signature."
	}
	r.Outcome, r.Refusal = l.outcome(), l.refusal()
	r.Method, r.Agent, r.Name, r.Claimed = verifier.Method(v.Method), v.Agent, v.Name, cmp.Or(v.Claimed, v.Name)
	if !v.Verified {
		r.KeyID = ""
	}
}
