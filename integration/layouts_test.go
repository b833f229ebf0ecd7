package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func TestRedisFollowsAReplacedCAFile(t *testing.T) {
	r, bot, private := newRig(t), newBot(t), testbot.NewCA()
	r.keystoreOpts = "replay_store " + testenv.StartRedisTLS(t, private).URL()
	r.serve("agent bot %s", bot.URL)
	r.expect("replay_store_unavailable", post(bot.Signature()))
	r.write("ca.pem", append(ca.PEM(), private.PEM()...))
	r.expect("verified", post(bot.Signature()))
}

func TestErrorPagesBehindANamedRoute(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = "metrics"
	const config = "&(bots) {\nweb_bot_auth {\nagent bot %s\n}\n}\n%s {\nimport tls\ninvoke bots\nhandle {\nerror 500\n}\nhandle_errors {\n%s\n}\n}"
	for _, site := range []string{"https://a.test", "https://"} {
		r.load(config, bot.URL, site, "header Cache-Control public\nrespond {http.webbotauth.name}")
		got := r.do(bot.Signature().Apply(home()))
		equal(t, "the page of "+site, got.body+" "+cacheDirectives(got.header), "bot private")

		r.load(config, bot.URL, site, "error 502")
		before, req := r.logCount("http.log.error"), bot.Signature().Apply(home())
		equal(t, "a failing page is a server error", r.do(req).status >= 500, true)
		eventually(t, "the error is logged", func() bool { return r.logCount("http.log.error") > before })
		equal(t, "signatures in the log of "+site, r.logCount(req.Header.Get("Signature")), 0)
	}
}

func TestErrorRoutesOfASubroute(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	config := testbot.Must(adapt(r.caddyfile(fmt.Sprintf("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nerror 404\n}", bot.URL))))
	const subroute = `"handler":"subroute",`
	const page = `"errors":{"routes":[{"handle":[{"handler":"static_response","body":"{http.webbotauth.name}","headers":{"Cache-Control":["public"]}}]}]},`
	if err := r.loadJSON([]byte(strings.Replace(string(config), subroute, page+subroute, 1))); err != nil {
		t.Fatal(err)
	}
	got := r.do(bot.Signature().Apply(home()))
	equal(t, "the page", got.body+" "+cacheDirectives(got.header), "bot private")
}

func TestHandlerAmongTheErrorRoutes(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = "metrics"
	handler := fmt.Sprintf("web_bot_auth {\nagent bot %s\nnonce once\n}\n", bot.URL)
	for _, first := range []string{handler, ""} {
		r.load("https://a.test {\nimport tls\n%serror 404\nhandle_errors {\n%s@bot web_bot_auth bot\nrespond @bot known\n}\n}", first, handler)
		got := r.do(bot.Signature().Apply(home()))
		equal(t, "the page", got.body+" "+cacheDirectives(got.header), "known private")
	}
}

func TestPlaceholdersInPathsAndURLs(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.write("list.txt", []byte("198.51.100.0/24\n"))
	r.write("robots.txt", []byte("User-agent: *\nDisallow: /private\n"))
	t.Setenv("FOLDER", r.dir)
	t.Setenv("SECRET", "s3cret")
	t.Setenv("LISTS", strings.TrimPrefix(bot.URL, "https://"))
	for _, options := range []string{
		"robots {env.FOLDER}/robots.txt\nblock *",
		"robots https://{env.LISTS}/robots.txt",
		"registry https://{env.LISTS}/list",
		"registry " + bot.URL + "/list?token={env.SECRET}",
		"agent other {\nuser_agent Other\naddresses {env.FOLDER}/list.txt https://{env.LISTS}/list?token={env.SECRET}\n}",
	} {
		if err := r.tryLoad(verdictSite("agent bot " + bot.URL + "\n" + options)); err != nil {
			t.Errorf("%s: %v", options, err)
		}
	}
	contains(t, fmt.Sprint(r.tryLoad(verdictSite("key bot {env.UNSET}/key.pem"))), "key", "env.UNSET")
}

func TestServersShareNoncesThroughAFailedReload(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = "metrics\nservers {\nprotocols h1 h2 h2c\n}"
	socket := r.dir + "/s"
	sites := verdictSite("agent bot "+bot.URL) + fmt.Sprintf("http://a.test:1 {\nbind unix/%s\nweb_bot_auth {\nagent bot %s\n}\nimport verdict\n}\n", socket, bot.URL)
	r.load("%s", sites)
	spent := bot.Signature()
	r.expect("verified", post(spent))
	contains(t, fmt.Sprint(r.tryLoad(sites+"http://b.test {\n@typo web_bot_auth bott\nrespond @typo 403\n}")), `"bott"`)
	r.expect("verified", post(bot.Signature()))
	r.load("%s", sites)

	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	for want, signature := range map[string]*testbot.Signature{"replayed": spent, "verified": bot.Signature()} {
		got := r.doWith(&http.Client{Transport: transport}, signature.Apply(request("POST", "http://a.test/", nil)))
		equal(t, "over h2c on a Unix socket", r.decode(got).outcome(), want)
	}
	equal(t, "fetches", bot.Fetches.Load(), 1)
}
