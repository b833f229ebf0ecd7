package integration

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// trustLoopback lets a test choose the client's address with X-Forwarded-For.
const trustLoopback = "servers {\ntrusted_proxies static 127.0.0.1\n}"

func TestSubrequestForAnotherRequestIsUnsupported(t *testing.T) {
	const method, uri, page = "X-Forwarded-Method", "X-Forwarded-Uri", "https://a.test/page?q=1"
	for name, global := range map[string]string{"from a trusted proxy": trustLoopback, "from anyone else": ""} {
		t.Run(name, func(t *testing.T) {
			r, bot := newRig(t), newBot(t)
			r.global = global
			r.serve("agent bot %s", bot.URL)
			send := func(want string, header ...string) {
				t.Helper()
				r.expect(want, bot.Signature().Cover("@method", "@path", "@query").Apply(get(page, header...)))
			}
			send("verified", method, "GET", uri, "/page?q=1")
			r.expect("unsigned", get(page, method, "DELETE"))
			before := r.logCount(`"level":"warn"`)

			send("unsupported", method, "DELETE", uri, "/orders/7")
			send("unsupported", method, "DELETE")
			send("unsupported", uri, "/orders/7")
			send("unsupported", method, "GET", uri, "/page?q=2")
			send("unsupported", method, "GET", method, "DELETE")
			send("unsupported", uri, "/page?q=1", uri, "/orders/7")
			equal(t, "warnings", r.logCount(`"level":"warn"`)-before, 1)
		})
	}
}

func TestTraefikForwardAuthAdmitsOnlyWhatWasSigned(t *testing.T) {
	program := testenv.Program(t, "traefik")
	r, bot, port := newRig(t), newBot(t), testbot.FreePort()
	r.global = trustLoopback
	r.load("http:// {\nweb_bot_auth {\nagent bot %s\nauthority a.test\nrequire bot\nrequire_components @method @path\n}\n}", bot.URL)
	app := upstream(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "app") })
	routes := r.write("routes.yml", fmt.Appendf(nil, `http:
  routers: {app: {rule: "PathPrefix(\"/\")", service: app, middlewares: [auth]}}
  middlewares: {auth: {forwardAuth: {address: "http://127.0.0.1:%d/"}}}
  services: {app: {loadBalancer: {servers: [{url: "http://%s"}]}}}
`, r.http, app))
	traefik := exec.CommandContext(t.Context(), program, "--global.checknewversion=false", "--global.sendanonymoususage=false",
		fmt.Sprint("--entrypoints.web.address=127.0.0.1:", port), "--providers.file.filename="+routes)
	if err := traefik.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = traefik.Wait() })
	if err := testbot.AwaitPort(port); err != nil {
		t.Fatal(err)
	}
	site := fmt.Sprint("http://a.test:", port)
	eventually(t, "Traefik has its routes", func() bool { return r.do(get(site)).status == http.StatusForbidden })

	signed := func() *http.Request { return bot.Signature().Cover("@method", "@path").Apply(get(site + "/")) }
	equal(t, "the request that was signed", r.do(signed()).body, "app")
	other := sentTo(signed(), site+"/orders/7")
	other.Method = http.MethodDelete
	equal(t, "another request", r.do(other).status, http.StatusForbidden)
}

// With the PROXY protocol Caddy tests trusted_proxies against the client, and not against the balancer.
func TestBalancerThatEndsTLSAndSpeaksPROXY(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = strings.Replace(proxyProtocol, trustedProxy, "127.0.0.1", 1)
	r.load("http://a.test {\nweb_bot_auth {\nagent bot %s\nauthority b.test\n}\nimport verdict\n}", bot.URL)
	r.client = r.from(remotePeer)
	r.expect("verified", sentTo(bot.Signature().Apply(home()), "http://a.test/"))
	r.expect("verified", sentTo(bot.Signature().Cover("@target-uri").Apply(home()), "http://a.test/"))

	// Such a balancer passes on the client's own headers.
	r.expect("bad_signature", sentTo(bot.Signature().Apply(get("https://b.test/")), "http://a.test/", "X-Forwarded-Host", "b.test"))
	signed := bot.Signature().Apply(home())
	r.expect("verified", sentTo(signed, "http://a.test/"))
	r.client = r.from("198.51.100.2")
	r.expect("replayed", sentTo(signed, "http://a.test/", "X-Forwarded-For", remotePeer))
}
