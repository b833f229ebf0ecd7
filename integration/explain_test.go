package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

const (
	explainURL = "https://a.test/explain"
	// explainSite takes the handler's options, and further directives.
	explainSite = "https://a.test {\nimport tls\nweb_bot_auth_explain /explain\nweb_bot_auth {\n%s\n}\n%s\n}"
)

// explanation is the JSON answer of web_bot_auth_explain.
type explanation struct {
	Status, Reason, Detail, Cause, Method, Agent string
	Signatures                                   []struct {
		Status, Base, Mistake string
		Checks                []explainedCheck
	}
}

type explainedCheck struct {
	Name   string
	Passed bool
}

func explained(r *rig, req *http.Request) (e explanation) {
	r.t.Helper()
	if got := r.do(req); got.status != http.StatusOK || json.Unmarshal([]byte(got.body), &e) != nil {
		r.t.Fatalf("status %d, body %q", got.status, got.body)
	}
	return e
}

func explainLacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, part := range unwanted {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

func TestExplainEndpoint(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(explainSite, "agent bot "+bot.URL, "respond site")
	equal(t, "another path", r.do(home()).body, "site")
	equal(t, "unsigned", explained(r, get(explainURL)).Status, "unsigned")

	sum := sha256Field("body")
	post := func() *http.Request {
		return request(http.MethodPost, explainURL, strings.NewReader("body"), "Content-Digest", sum, "X-Job", "7")
	}
	signature := bot.Signature().Cover("content-digest", "x-job")
	e := explained(r, signature.Apply(post()))
	equal(t, "status", e.Status, "verified")
	equal(t, "its signature, which is no replay of itself", e.Signatures[0].Status, "verified")
	equal(t, "agent", e.Agent, bot.ID())
	contains(t, e.Signatures[0].Base, "\"@authority\": a.test\n", `"x-job": 7`)

	e = explained(r, signature.Apply(post()))
	checks := e.Signatures[0].Checks
	equal(t, "reason", e.Reason, "replayed")
	equal(t, "last check", checks[len(checks)-1], explainedCheck{Name: "any nonce is new, before a body is read"})

	e = explained(r, bot.Signature().CoverAs("@authority", "a.test:443").Apply(get(explainURL)))
	equal(t, "reason", e.Reason, "bad_signature")
	equal(t, "mistake", e.Signatures[0].Mistake, "default_port")
}

func TestExplainEndpointRevealsNothing(t *testing.T) {
	r, bot, down := newRig(t), newBot(t), newBot(t)
	down.Fail()
	r.load(explainSite, fmt.Sprintf("agent secret-name %s {\noperator secret-operator\npurpose secret-purpose\n}\nagent secret-other https://b.test {\nkeys_url %s/secret-url\n}", bot.URL, down.URL), "")
	for _, accept := range []string{"text/html", "*/*"} {
		for want, signature := range map[string]*testbot.Signature{
			"verified":                        bot.Signature(),
			"bad_signature":                   forged(bot).Cover("x-from-proxy", "cookie", "authorization"),
			"directory_unavailable":           testbot.NewSignature(bot.Key, `"https://b.test"`),
			"cannot be read as it is covered": forged(bot).CoverAs(`x-from-proxy;key="role"`, ""),
			"unknown_agent":                   testbot.NewSignature(bot.Key, `"https://c.test"`),
		} {
			got := r.do(signature.Apply(get(explainURL, "Accept", accept, "Cookie", "a=secret", "Authorization", "secret", "X-From-Proxy", "secret")))
			contains(t, got.body, want)
			explainLacks(t, got.body, "secret", down.URL)
			equal(t, "Cache-Control", strings.TrimSuffix(cacheDirectives(got.header), " private"), "no-store")
			contains(t, got.header.Get("Content-Security-Policy"), "default-src 'none'")
		}
	}
}

func TestExplainEndpointWithholdsAnInternalHost(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("http:// {\nweb_bot_auth {\nagent bot %s\n}\nweb_bot_auth_explain\n}", bot.URL)
	got := r.do(bot.Signature().Cover("@target-uri").Apply(get("http://app-7.internal.test/"))).body
	contains(t, got, "unknown_authority")
	explainLacks(t, got, "internal.test")
}

func TestExplainEndpointKeepsTextAsText(t *testing.T) {
	const hostile = `<script>x</script>{{{mul 111 3}}}[[mul 111 3]]{http.request.remote.host}`
	r, bot := newRig(t), newBot(t)
	for _, delimiters := range []string{"{{ }}", "[[ ]]"} {
		r.client.CloseIdleConnections()
		r.load("https://a.test {\nimport tls\nroute {\ntemplates {\nmime text/html application/json\nbetween %s\n}\nweb_bot_auth {\nagent bot %s\n}\nweb_bot_auth_explain\n}\n}", delimiters, bot.URL)
		e := explained(r, forged(bot).Cover("user-agent").Apply(get(explainURL, "User-Agent", hostile)))
		contains(t, e.Signatures[0].Base, hostile)
		page := r.do(forged(bot).Cover("user-agent").Apply(get(explainURL, "User-Agent", hostile, "Accept", "text/html"))).body
		contains(t, page, "&lt;script&gt;x&lt;/script&gt;&#123;&#123;&#123;mul 111 3}}}&#91;&#91;mul 111 3]]&#123;http.request.remote.host}")
		explainLacks(t, page, "<script")
	}
}

func TestExplainEndpointInOtherPlaces(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(explainSite+`
		https://b.test {
			import tls
			web_bot_auth_explain
		}
		https://example.com {
			import tls
			route {
				web_bot_auth {
					agent bot %s
				}
				request_header X-Job changed
				web_bot_auth_explain
			}
		}`, "agent bot "+bot.URL+"\nrequire bot", "handle_errors {\nweb_bot_auth_explain\n}", bot.URL)

	equal(t, "refused", explained(r, forged(bot).Apply(home())).Reason, "bad_signature")

	alone := r.do(get("https://b.test/"))
	equal(t, "status without a handler", alone.status, http.StatusInternalServerError)
	contains(t, alone.body, "add web_bot_auth to this site")

	changed := explained(r, bot.Signature().Cover("x-job").Apply(get("https://example.com/", "X-Job", "7")))
	equal(t, "the handler's verdict", changed.Status, "verified")
	contains(t, changed.Cause, "changed after the verdict")
}

func TestExplainEndpointWithCertificate(t *testing.T) {
	r := newRig(t)
	r.load(`https://a.test {
		tls DIR/site.pem DIR/site.pem {
			client_auth {
				mode request
			}
		}
		web_bot_auth {
			client_cert partner {
				ca_file DIR/ca.pem
				san partner.test
			}
		}
		web_bot_auth_explain
	}`)
	r.client.Transport.(*http.Transport).TLSClientConfig.Certificates = []tls.Certificate{
		ca.Issue(&x509.Certificate{DNSNames: []string{"partner.test"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}),
	}
	e := explained(r, home())
	equal(t, "status", e.Status, "verified")
	equal(t, "method", e.Method, "mtls")
	equal(t, "cause", e.Cause, "")
}

// explainBrowse returns the page at a loopback URL as Chromium has parsed it. No name resolves.
func explainBrowse(t *testing.T, url string, flags ...string) string {
	t.Helper()
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir="+t.TempDir(), "--dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, testenv.Program(t, "chromium"), append(flags, url)...)
	cmd.Stderr, cmd.WaitDelay = &stderr, 10*time.Second
	page, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &stderr)
	}
	return string(page)
}

func TestBrowserIsVerifiedThroughRelay(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	relay := relaySite(r, bot, fmt.Sprint("https://127.0.0.1:", r.https), relayTrust+"components @path user-agent", "")
	r.load("%s", strings.NewReplacer("//a.test", "//127.0.0.1", "//relay.test", "//127.0.0.1").Replace(fmt.Sprintf(explainSite, "agent bot "+bot.URL, "")+relay))

	page := explainBrowse(t, fmt.Sprintf("http://127.0.0.1:%d/explain", r.http), "--user-agent=</pre><h1>owned</h1><script>document.title=1</script>")
	contains(t, page, "<h1>verified</h1>", "&lt;/pre&gt;&lt;h1&gt;owned&lt;/h1&gt;&lt;script&gt;")
	explainLacks(t, page, "<script", "<h1>owned")
}

func TestExplainWarnsOfWhatAServerWouldRefuse(t *testing.T) {
	r, key := newRig(t), testbot.NewKey()
	file := r.write("key.json", []byte(testbot.Set(key.JWK(`"kid":"mine"`))))
	by := func(agent string) *testbot.Signature { return testbot.NewSignature(key, agent) }
	const agent = `"https://bot.example"`
	for _, c := range []struct {
		warning   string
		signature *testbot.Signature
		url       string
		flags     []string
	}{
		{"", by(agent), explainURL, nil},
		{"there is no Signature-Agent", by(""), explainURL, nil},
		{"not a quoted https URL", by(`"http://bot.example"`), explainURL, nil},
		{"not at a public address", by(`"https://localhost:8443"`), explainURL, nil},
		{"plain HTTP", by(agent), "http://a.test/", nil},
		{"keyid is not the key's thumbprint", by(agent).Param("keyid", "mine"), explainURL, nil},
		{"valid for longer than 24h", by(agent).Valid(0, 25*time.Hour), explainURL, []string{"--max-lifetime", "48h"}},
		{"not current", by(agent).Raw("created", "1000").Raw("expires", "1060"), explainURL, []string{"--at", "1001"}},
	} {
		var raw strings.Builder
		equal(t, "writing", c.signature.Apply(get(c.url)).WriteProxy(&raw), nil)
		output, succeeded := r.tool(raw.String(), append([]string{"explain", "--key", file}, c.flags...)...)
		if !succeeded || !strings.Contains(output, c.warning) || strings.Count(output, "Warning:") != min(len(c.warning), 1) {
			t.Errorf("want a verified request with only the warning %q, got:\n%s", c.warning, output)
		}
	}
}

func TestExplainEndpointNamesNoCrawler(t *testing.T) {
	r := newRig(t)
	r.global = trustLoopback
	r.load(explainSite, "agent secret-name {\noperator secret-operator\npurpose secret-purpose\nuser_agent Crawler\naddresses 192.0.2.0/24\n}\nblock secret-name\nobserve", "")
	for _, accept := range []string{"text/html", "*/*"} {
		for client, want := range map[string]string{"192.0.2.1": "address", "203.0.113.1": "impostor"} {
			got := r.do(get(explainURL, "Accept", accept, "User-Agent", "Crawler/1", "X-Forwarded-For", client)).body
			contains(t, got, want)
			explainLacks(t, got, "secret", "192.0.2")
		}
	}
}
