// Package check tests a key directory against what verifiers require of one, and gives a separate
// answer for Cloudflare.
package check

import (
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
)

// Level is how a requirement fared.
type Level string

// The levels.
const (
	Pass    Level = "pass"
	Warning Level = "warning" // verifiers can use the directory, but it should change
	Failure Level = "failure" // some verifier refuses the directory, or one of its keys
)

// Finding is the outcome of one requirement. Its text may quote the directory.
type Finding struct {
	Level  Level  `json:"level"`
	Check  string `json:"check"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is the findings in order. It ends early where a failure leaves nothing to examine.
type Report struct {
	URL string `json:"url"`
	// OK means that no finding is a failure.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
	// Cloudflare has rules of its own, which do not count towards OK.
	Cloudflare Answer `json:"cloudflare"`
	Next       string `json:"next"`
}

// Answer says whether a directory meets one verifier's rules.
type Answer struct {
	// OK means that no finding is a failure.
	OK bool `json:"ok"`
	// Findings are the failures and the warnings.
	Findings []Finding `json:"findings"`
}

// Directory fetches and examines the key set at address: a URL, an origin or a bare host.
func Directory(fetcher *fetch.Fetcher, address string, now time.Time) *Report {
	if !agents.IsURL(address) {
		address = "https://" + address
	}
	c := &checker{fetched: fetched{now: now}}
	var err error
	if c.url, err = agents.Parse(address); err != nil {
		c.add(Failure, "https", "Give the https:// origin or URL that the bot sends as Signature-Agent.", "%v", err)
	} else if c.response, c.body, err = keyset.Probe(fetcher, c.url); err != nil { //nolint:bodyclose // Probe closes it
		c.add(Failure, "https", "Serve it over HTTPS with a certificate from a public CA. For a private CA, pass --ca-file.", "%v", err)
	} else {
		c.pass("https", "the host answers over HTTPS with a valid certificate")
		c.examine()
	}
	return c.report()
}

// fetched is a directory's response, which is nil if the fetch failed.
type fetched struct {
	url      agents.URL
	response *http.Response
	body     []byte
	now      time.Time
}

func (f *fetched) wellKnown() bool { return f.url.Domain() != "" }

// sentMediaType is empty if Content-Type does not parse.
func (f *fetched) sentMediaType() string {
	mediaType, _, _ := mime.ParseMediaType(f.response.Header.Get("Content-Type"))
	return mediaType
}

// request returns the request that the response answers.
func (f *fetched) request() (*httpsig.Message, error) {
	target, err := url.Parse(f.url.String())
	if err != nil {
		return nil, err
	}
	return &httpsig.Message{Method: http.MethodGet, Scheme: "https", Host: target.Host, Target: target.RequestURI()}, nil
}

type findings []Finding

func (f *findings) add(level Level, check, fix, format string, args ...any) {
	*f = append(*f, Finding{level, check, fmt.Sprintf(format, args...), fix})
}

func (f *findings) pass(check, format string, args ...any) { f.add(Pass, check, "", format, args...) }

func (f *findings) ok() bool {
	return !slices.ContainsFunc(*f, func(found Finding) bool { return found.Level == Failure })
}

// checker examines a response by the rules of the draft, and of verifiers at large.
type checker struct {
	fetched
	findings
}

func (c *checker) examine() {
	if !c.status() {
		return
	}
	c.location()
	c.mediaType()
	if set := c.keySet(); set != nil {
		c.keys(set)
		c.signatures(set)
	}
	c.caching()
}

// strictness is the level of a rule that binds only the well-known URL.
func (c *checker) strictness() Level {
	if c.wellKnown() {
		return Failure
	}
	return Warning
}

func (c *checker) report() *Report {
	cf := &cloudflare{&c.fetched, findings{}}
	cf.examine()
	r := &Report{URL: c.url.String(), OK: c.ok(), Findings: c.findings, Cloudflare: Answer{cf.ok(), cf.findings}}
	switch {
	case !r.OK:
		r.Next = "Fix the failures, and check again. Then register the URL with verifiers."
	case r.Cloudflare.OK:
		r.Next = fmt.Sprintf("Register %s with verifiers: Cloudflare takes it in its dashboard, and a Caddy site in the line: agent <name> %s", r.URL, c.url.Short())
	default:
		r.Next = fmt.Sprintf("Register %s with verifiers, but with Cloudflare only after fixing its failures. A Caddy site takes the line: agent <name> %s", r.URL, c.url.Short())
	}
	return r
}

func (c *checker) status() bool {
	switch code := c.response.StatusCode; {
	case code == http.StatusOK:
		c.pass("status", "200, with no redirect")
		return true
	case code/100 == 3:
		c.add(Failure, "status", "Verifiers follow no redirect. Serve the keys at this URL, or use the target as the bot's URL.",
			"%d, a redirect to %.300q", code, c.response.Header.Get("Location"))
	default:
		c.add(Failure, "status", "Serve the keys here to anyone, with no login or bot challenge.", "%d, not 200", code)
	}
	return false
}

func (c *checker) location() {
	if c.wellKnown() {
		c.pass("location", "the well-known path, which ties the keys to the domain")
	} else {
		c.add(Warning, "location", "For Cloudflare, serve the keys at "+agents.WellKnownPath+".", "not the well-known path, so the keys speak for no domain")
	}
}

func (c *checker) mediaType() {
	sent, mediaType := c.response.Header.Get("Content-Type"), c.sentMediaType()
	if mediaType == agents.MediaType || (!c.wellKnown() && (mediaType == "application/json" || mediaType == "application/jwk-set+json")) {
		c.pass("media_type", "%s", mediaType)
	} else {
		c.add(c.strictness(), "media_type", "Send Content-Type: "+agents.MediaType, "Content-Type is %.100q", sent)
	}
}

func (c *checker) caching() {
	const fix = "Send Cache-Control: max-age=3600"
	switch lifetime, stated := fetch.Lifetime(c.response.Header, c.now); {
	case !stated:
		c.add(Warning, "caching", fix, "no lifetime is stated, so each verifier picks its own")
	case lifetime < time.Minute:
		c.add(Warning, "caching", fix, "cacheable for %v, so requests may have to wait for a fetch", lifetime)
	case lifetime > 24*time.Hour:
		c.add(Warning, "caching", fix, "cacheable for %v, and a removed key keeps working for as long", lifetime)
	default:
		c.pass("caching", "cacheable for %v", lifetime)
	}
}
