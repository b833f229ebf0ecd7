package integration

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

func TestPlaceholders(t *testing.T) {
	r, bot, other := newRig(t), newBot(t), newBot(t)
	pinned := testbot.NewKey()
	r.serve("agent bot %s {\noperator acme\npurpose search\n}\nagent other %s/keys.json?v=1\nkey pinned %s",
		bot.URL, other.URL, r.write("key.pem", pinned.PublicPEM()))

	for name, test := range map[string]struct {
		req  *http.Request
		want placeholders
	}{
		"unsigned": {home(), placeholders{Status: "unsigned"}},
		"agent": {bot.Signature().Apply(home()), placeholders{
			Verified: true, Status: "verified", Name: "bot", Agent: bot.ID(), Domain: "127.0.0.1",
			KeyID: bot.Key.Thumbprint, Operator: "acme", Purpose: "search", Method: "signature", Claimed: "bot",
		}},
		"agent at a path has no domain": {testbot.NewSignature(other.Key, `"`+other.URL+`/keys.json"`).Apply(home()), placeholders{
			Verified: true, Status: "verified", Name: "other", Agent: other.URL + "/keys.json", KeyID: other.Key.Thumbprint, Method: "signature", Claimed: "other",
		}},
		"pinned key has no agent": {testbot.NewSignature(pinned, `"`+bot.URL+`"`).Apply(home()), placeholders{
			Verified: true, Status: "verified", Name: "pinned", KeyID: pinned.Thumbprint, Method: "signature", Claimed: "pinned",
		}},
		"invalid has no identity":    {forged(bot).Apply(home()), placeholders{Status: "invalid", Reason: "bad_signature", Claimed: "bot"}},
		"unverified has no identity": {testbot.NewSignature(testbot.NewKey(), `"`+bot.URL+`"`).Apply(home()), placeholders{Status: "unverified", Reason: "unknown_key", Claimed: "bot"}},
	} {
		equal(t, name, r.verdict(test.req), test.want)
	}
}

// forged names the bot's key, but is made with another.
func forged(bot *testbot.Bot) *testbot.Signature {
	s := bot.Signature()
	s.Key = testbot.NewKey()
	return s
}

// upstream starts a plain HTTP server and returns its address.
func upstream(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestPlaceholdersInOtherDirectives(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	echo := upstream(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprintf(w, "up %q", req.Header["X-Bot"]) })
	r.load(`https://a.test {
		import tls
		@vars vars {http.webbotauth.verified} true
		header @vars X-Vars yes
		@cel expression {http.webbotauth.verified} == true && {http.webbotauth.name} != ''
		header @cel X-Cel yes
		map {http.webbotauth.name} {tier} {
			bot gold
			default none
		}
		header X-Map {tier}
		error /error 418
		reverse_proxy %s {
			header_up X-Bot {http.webbotauth.name}
		}
		handle_errors {
			respond "error {http.webbotauth.status} {http.webbotauth.name}"
		}
		web_bot_auth {
			agent bot %s
		}
	}`, echo, bot.URL)

	summary := func(got reply) string {
		return strings.Join([]string{got.header.Get("X-Vars"), got.header.Get("X-Cel"), got.header.Get("X-Map"), got.body}, "|")
	}
	equal(t, "signed", summary(r.do(bot.Signature().Apply(home()))), `yes|yes|gold|up ["bot"]`)
	equal(t, "spoofed", summary(r.do(home("X-Bot", "bot", "Connection", "X-Bot"))), `||none|up [""]`)
	equal(t, "error", r.do(bot.Signature().Apply(get("https://a.test/error"))).body, "error verified bot")
	equal(t, "unsigned error", r.do(get("https://a.test/error")).body, "error unsigned ")
}

func TestRewriteChangesNoVerdict(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(`https://a.test {
		import tls
		method PUT
		rewrite * /elsewhere?changed=1
		handle {
			web_bot_auth {
				agent bot %s
			}
			import verdict
		}
	}`, bot.URL)
	all := []string{"@method", "@path", "@query", "@target-uri", "@request-target", "@scheme"}
	r.expect("verified", bot.Signature().Cover(all...).CoverAs(`@query-param;name="q"`, "1").Apply(get("https://a.test/page?q=1")))
	r.expect("bad_signature", bot.Signature().CoverAs("@path", "/elsewhere").Apply(get("https://a.test/page")))
	r.expect("bad_signature", bot.Signature().CoverAs("@method", "PUT").Apply(home()))
}

// sendRaw writes a request as it is, for what net/http's client would tidy up.
func (r *rig) sendRaw(text string) reply {
	r.t.Helper()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: ca.Pool(), ServerName: "a.test"}}
	conn := testbot.Must(dialer.DialContext(r.t.Context(), "tcp", fmt.Sprint("127.0.0.1:", r.https)))
	defer conn.Close()
	testbot.Must(io.WriteString(conn, text))
	if err := conn.(*tls.Conn).CloseWrite(); err != nil {
		r.t.Fatal(err)
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(testbot.Must(io.ReadAll(resp.Body)))}
}

func headerLines(req *http.Request) string {
	var lines strings.Builder
	_ = req.Header.Write(&lines)
	return lines.String()
}

// warm waits until the bot's keys are cached.
func (r *rig) warm(bot *testbot.Bot) {
	r.t.Helper()
	r.expect("verified", bot.Signature().Apply(home()))
}

func TestRequestAsItWasOnTheWire(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)
	for _, test := range []struct{ target, host, component, value, want string }{
		{"/a%2Fb|c?x", "a.test", "@path", "/a%2Fb|c", "verified"},
		{"https://a.test/p?x=1", "a.test", "@path", "/p", "verified"},
		{"https://a.test/p?x=1", "a.test", "@target-uri", "https://a.test/p?x=1", "verified"},
		{"/", "A.Test:443", "@authority", "a.test", "verified"},
		{"/", "a.test:80", "@authority", "a.test:80", "verified"},
		{"/", "a.test:80", "@authority", "a.test", "bad_signature"},
		{"/", "A.Test:443", "host", "A.Test:443", "verified"},
		{"/", "a.test", "@path", "", "bad_signature"},
		{"x:.evil.test/p", "a.test", "@target-uri", "https://a.test.evil.test/p", "malformed"},
	} {
		signed := bot.Signature().CoverAs(test.component, test.value).Apply(home())
		got := r.decode(r.sendRaw("GET " + test.target + " HTTP/1.1\r\nHost: " + test.host + "\r\n" + headerLines(signed) + "\r\n"))
		equal(t, fmt.Sprint(test), got.outcome(), test.want)
	}
}

func TestTrustBelongsToTheSite(t *testing.T) {
	r, alice, bob := newRig(t), newBot(t), newBot(t)
	r.load("%s", verdictSite("agent bot "+alice.URL)+strings.Replace(verdictSite("agent bot "+bob.URL), "a.test", "b.test", 1))
	r.expect("verified", alice.Signature().Apply(get("https://a.test/")))
	r.expect("verified", bob.Signature().Apply(get("https://b.test/")))
	r.expect("unknown_agent", alice.Signature().Apply(get("https://b.test/")))
	r.expect("unknown_agent", bob.Signature().Apply(get("https://a.test/")))

	moved := alice.Signature().Apply(get("https://b.test/"))
	moved.URL.Host, moved.Host = "a.test", "a.test"
	r.expect("bad_signature", moved)
}

func TestOnlyListedURLsAreFetched(t *testing.T) {
	r, listed, stranger := newRig(t), newBot(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.0/8"
	listed.Handle(func(w http.ResponseWriter, req *http.Request) {
		equal(t, "fetched", req.RequestURI, "/.well-known/http-message-signatures-directory")
		equal(t, "Accept", req.Header.Get("Accept"), "application/http-message-signatures-directory+json")
		contains(t, req.UserAgent(), "web-bot-auth")
		fmt.Fprint(w, testbot.Set(listed.Key.JWK()))
	})
	r.serve("agent bot %s", listed.URL)
	r.expect("unknown_agent", stranger.Signature().Apply(home()))
	r.expect("unknown_agent", testbot.NewSignature(listed.Key, `"`+listed.URL+`/other"`).Apply(home()))
	r.expect("verified", testbot.NewSignature(listed.Key, `"`+listed.ID()+`?keys=mine"`).Apply(home()))
	equal(t, "fetches of the stranger", stranger.Fetches.Load(), 0)
	equal(t, "fetches of the listed agent", listed.Fetches.Load(), 1)
}

// protocols returns a client for each HTTP version.
func (r *rig) protocols() map[string]*http.Client {
	h3 := &http3.Transport{
		TLSClientConfig: &tls.Config{RootCAs: ca.Pool()},
		Dial: func(ctx context.Context, _ string, tlsConfig *tls.Config, config *quic.Config) (*quic.Conn, error) {
			return quic.DialAddrEarly(ctx, fmt.Sprint("127.0.0.1:", r.https), tlsConfig, config)
		},
	}
	r.t.Cleanup(func() { h3.Close() })
	return map[string]*http.Client{
		"HTTP/1.1": r.newClient(&http.Transport{}),
		"HTTP/2.0": r.newClient(&http.Transport{ForceAttemptHTTP2: true}),
		"HTTP/3.0": {Transport: h3, Timeout: time.Minute},
	}
}

const protocolSite = `https://a.test {
	import tls
	web_bot_auth {
		agent bot %s
		require_components @path content-digest
	}
	respond "{http.request.proto} {http.webbotauth.status}{http.webbotauth.reason}"
}`

func (r *rig) expectAllProtocols(bot *testbot.Bot) {
	s := testbot.Must(signer.New(signer.Config{Key: bot.Key.Private, Agent: bot.URL, Components: []string{"@target-uri", "content-digest"}}))
	for proto, client := range r.protocols() {
		signing := &http.Client{Transport: s.Transport(client.Transport)}
		equal(r.t, "GET", r.doWith(signing, get("https://a.test/a%2Fb?c")).body, proto+" verified")
		equal(r.t, "POST", r.doWith(signing, request("POST", "https://a.test/", strings.NewReader("body"))).body, proto+" verified")

		undigested := bot.Signature().Cover("@path").Apply(request("POST", "https://a.test/", io.MultiReader(strings.NewReader("body"))))
		equal(r.t, "POST of unknown length", r.doWith(client, undigested).body, proto+" invalidmissing_component")
	}
}

func TestHTTPVersions(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(protocolSite, bot.URL)
	r.expectAllProtocols(bot)
}

func TestLastHandlerStands(t *testing.T) {
	r, bot, other := newRig(t), newBot(t), newBot(t)
	r.load(`https://a.test {
		import tls
		web_bot_auth {
			agent outer %s
		}
		handle /same {
			web_bot_auth {
				agent inner %[1]s
			}
			import verdict
		}
		handle {
			web_bot_auth {
				agent other %s
			}
			import verdict
		}
	}`, bot.URL, other.URL)

	twice := withDigest(bot.Signature(), "https://a.test/same", "body")
	got := r.do(twice)
	equal(t, "name after two handlers", r.decode(got).Name, "inner")
	equal(t, "Vary", strings.Join(got.header["Vary"], ","), "Signature")
	equal(t, "identity after a handler without the agent", r.expect("unknown_agent", bot.Signature().Apply(home())).Name, "")
}

func TestSubRequestIsUnsupported(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(`https://a.test {
		import tls
		web_bot_auth {
			agent bot %s
		}
		templates /outer
		header Content-Type text/plain
		respond /outer `+"`"+`{http.webbotauth.status} \{\{httpInclude "/inner"\}\}`+"`"+`
		respond {http.webbotauth.reason}
	}`, bot.URL)
	equal(t, "page", r.do(bot.Signature().Without("nonce").Apply(get("https://a.test/outer"))).body, "verified unsupported")
}

func TestJSONConfig(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	config := func(handler string) []byte {
		return fmt.Appendf(nil, `{
			"admin": {"disabled": true, "config": {"persist": false}},
			"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
			"storage": {"module": "file_system", "root": %q},
			"apps": {
				"web_bot_auth": {"ca_file": %q, "fetch_timeout": "2s"},
				"http": {"servers": {"s": {"listen": ["127.0.0.1:%d"], "routes": [
					{"handle": [{"handler": "web_bot_auth", %s}]},
					{"match": [{"web_bot_auth": {"agents": ["bot"]}}], "handle": [{"handler": "static_response", "body": "hello {http.webbotauth.name}"}]}
				]}}}
			}}`, r.dir, filepath.Join(r.dir, "ca.pem"), r.http, handler)
	}
	if err := r.loadJSON(config(`"agents": [{"name": "bot", "url": "` + bot.URL + `"}], "clock_skew": 0`)); err != nil {
		t.Fatal(err)
	}
	err := r.loadJSON(config(`"agents": [{"name": "bot", "url": "http://bot.example"}]`))
	contains(t, fmt.Sprint(err), "agent: bot: the URL must start with https://")

	equal(t, "after a failed reload", r.do(bot.Signature().Apply(get("http://localhost/"))).body, "hello bot")
	equal(t, "with no skew", r.do(bot.Signature().Valid(10*time.Second, time.Minute).Apply(get("http://localhost/"))).body, "")
}

func TestExampleCaddyfile(t *testing.T) {
	r := newRig(t)
	t.Setenv("PORT", fmt.Sprint(r.http))
	t.Setenv("CADDY_ADMIN", fmt.Sprint("127.0.0.1:", r.admin))
	cmd := caddyCommand(t, "run", "--config", repository+"/example.Caddyfile")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	r.process = cmd
	defer r.kill()
	if err := testbot.AwaitPort(r.http); err != nil {
		t.Fatal(err)
	}
	equal(t, "unsigned", r.do(get("http://localhost/")).body, "unsigned\n")
	stranger := testbot.NewSignature(testbot.NewKey(), `"https://bot.example"`)
	equal(t, "unlisted", r.do(stranger.Apply(get("http://localhost/"))).body, "unverified: unknown_agent\n")
}

// withDigest returns a POST whose body the signature covers.
func withDigest(s *testbot.Signature, url, body string) *http.Request {
	return s.Cover("content-digest").Apply(request("POST", url, strings.NewReader(body), "Content-Digest", sha256Field(body)))
}

func sha256Field(body string) string {
	sum := sha256.Sum256([]byte(body))
	return "sha-256=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"
}

// TestXcaddyBinary runs the binary that the steps in xcaddy.md gave.
func TestXcaddyBinary(t *testing.T) {
	binary := testenv.Path(t, "WEBBOTAUTH_XCADDY")
	r, bot := newRig(t), newBot(t)
	r.run(exec.CommandContext(t.Context(), binary, "run", "--config", r.write("Caddyfile", r.caddyfile(fmt.Sprintf(protocolSite, bot.URL)))))
	r.expectAllProtocols(bot)
}

func TestSignatureReachesTheUpstream(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nreverse_proxy %s\n}", bot.URL,
		upstream(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, headerLines(req)) }))
	req := bot.Signature().Apply(home())
	contains(t, r.do(req).body, headerLines(req))
}
