package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// forgedIdentity is what a client would send to pass for a verified bot.
var forgedIdentity = []string{
	"X-Bot-Status", "verified", "X-Bot-Name", "forged", "X-Bot-Operator", "forged", "X-Bot-Purpose", "forged", "X-Bot-Agent", "forged",
	"X-Bot-Method", "forged", "X_Bot_Name", "forged", "X-Bot_Operator", "forged", "X.Bot.Purpose", "forged",
}

func TestForwardAuthBehindEachProxy(t *testing.T) {
	for proxy, start := range frontProxies {
		t.Run(proxy, func(t *testing.T) {
			f := newFront(t)
			f.startService("nonce once\nchallenge")
			start(f, asWritten)
			f.checkSignatures()
			f.checkCrawlers()
			f.checkIdentityHeaders()
			f.checkRobots()
			f.checkPeople()

			for _, target := range []string{"/a//b", "/%7Ea"} {
				equal(t, "a signature over "+target+" verifies", f.status(f.signed("GET", target, nil)) == "verified", proxy != "traefik")
			}
			person, bot := f.do(get(f.site)), f.do(f.signed("GET", "/", nil))
			equal(t, "a person's Cache-Control", fmt.Sprint(person.header["Cache-Control"]), "[public, max-age=600]")
			contains(t, fmt.Sprint(bot.header["Cache-Control"]), "private")
			equal(t, "a bot's CDN-Cache-Control is removed", bot.header["Cdn-Cache-Control"] == nil, proxy != "nginx")
			equal(t, "a person is challenged", strings.Contains(person.header.Get("Accept-Signature"), "web-bot-auth"), proxy != "traefik")
			equal(t, "a verified bot's challenges", len(bot.header["Accept-Signature"]), 0)

			f.service.stop()
			down := f.do(request("POST", f.site, strings.NewReader("text"), forgedIdentity...))
			if proxy == "traefik" {
				equal(t, "the status while the service is down", down.status, http.StatusInternalServerError)
				return
			}
			equal(t, "the identity while the service is down", f.received(down).identity(), "map[]")
			equal(t, "the body while the service is down", f.received(down).BodyBytes, 4)
			equal(t, "robots.txt while the service is down", f.received(f.do(get(f.site+"/robots.txt", forgedIdentity...))).identity(), "map[]")
			f.startService("")
			equal(t, "the status when the service is back", f.status(get(f.site)), "unsigned")
		})
	}
}

func (f *front) checkSignatures() {
	for _, target := range []string{"/", "/a%2Fb/c%20d?q=%2F&r=a+b", "/caf%C3%A9?"} {
		equal(f.t, "GET "+target, f.status(f.signed("GET", target, nil)), "verified")
		equal(f.t, "POST "+target, f.status(f.signed("POST", target, strings.NewReader("text"))), "verified")
	}
	for component, other := range map[string]string{"@method": "DELETE /a?q=1", "@path": "GET /b?q=1", "@query": "GET /a?q=2", "@target-uri": "GET /a"} {
		method, target, _ := strings.Cut(other, " ")
		moved := sentTo(f.bot.Signature().Cover(component).Apply(get(f.site+"/a?q=1")), f.site+target, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/a?q=1")
		moved.Method = method
		equal(f.t, component+" sent as "+other, f.status(moved), "invalid")
	}
	for _, origin := range []string{fmt.Sprint("https://a.test:", f.https), "https://example.com", fmt.Sprint("http://example.com:", f.https)} {
		scheme, host, _ := strings.Cut(origin, "://")
		signed := f.bot.Signature().Cover("@target-uri").Apply(get(origin + "/"))
		equal(f.t, "a signature for "+origin, f.status(sentTo(signed, f.site, "X-Forwarded-Host", host, "X-Forwarded-Proto", scheme)), "invalid")
	}

	// In the absolute form, the host in the request line counts and the Host header does not.
	line, otherHost := "GET "+f.site+"/a?q=1", fmt.Sprint("a.test:", f.https)
	got := f.raw(line, strings.TrimPrefix(f.site, "https://"), f.signed("GET", "/a?q=1", nil).Header)
	equal(f.t, "the absolute form", f.received(got).Header.Get("X-Bot-Status"), "verified")
	got = f.raw(line, otherHost, f.bot.Signature().Apply(get("https://"+otherHost)).Header)
	equal(f.t, "the absolute form with another Host", f.received(got).Header.Get("X-Bot-Status"), "invalid")
}

func (f *front) checkCrawlers() {
	equal(f.t, "the crawler", f.received(f.doWith(f.crawler, get(f.site, "User-Agent", "Googlebot/2.1"))).identity(),
		"map[X-Bot-Method:[address] X-Bot-Name:[googlebot] X-Bot-Operator:[google] X-Bot-Purpose:[search] X-Bot-Status:[verified]]")
	for _, name := range []string{"X-Forwarded-For", "X_Forwarded_For", "X-Real-Ip"} {
		equal(f.t, "a forged "+name, f.status(get(f.site, "User-Agent", "Googlebot/2.1", name, crawlerLoopback)), "unverified")
	}
	blocked := f.do(get(f.site, "User-Agent", "GPTBot/1.4"))
	equal(f.t, "a blocked bot", fmt.Sprint(blocked.status, blocked.header["Cache-Control"]), "403 [no-store]")
}

func (f *front) checkIdentityHeaders() {
	equal(f.t, "a forged identity", f.received(f.do(get(f.site, forgedIdentity...))).identity(), "map[X-Bot-Status:[unsigned]]")
	partner := fmt.Sprintf("map[X-Bot-Agent:[%s] X-Bot-Method:[signature] X-Bot-Name:[partner] X-Bot-Status:[verified]]", f.bot.ID())
	equal(f.t, "a bot that forges its empty labels", f.received(f.do(f.signed("GET", "/", nil, forgedIdentity...))).identity(), partner)
	hiding := f.signed("GET", "/", nil, "Connection", "x-bot-name, X-Bot-Status, X-Forwarded-For, X-Forwarded-Host, X-Forwarded-Uri, X-Bot-X-Bot-Agent, X-Bot-Bot-Method")
	equal(f.t, "a bot that names the headers in Connection", f.received(f.do(hiding)).identity(), partner)
}

func (f *front) checkRobots() {
	for _, header := range [][]string{nil, {"X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/", "X-Forwarded-For", crawlerLoopback}} {
		got := f.do(get(f.site+"/robots.txt", append(header, "User-Agent", "GPTBot/1.4")...))
		contains(f.t, got.body, "GPTBot", "Disallow: /private")
	}
	for _, target := range []string{"/%72obots.txt", "/a/../robots.txt", "/ROBOTS.TXT"} {
		got := f.do(get(f.site+target, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/"))
		equal(f.t, "the service's verdict, read through "+target, got.header.Get("X-Bot-Status"), "")
	}
	// A client's broken upload must not pass for an outage of the service.
	for _, line := range []string{"GET /robots.txt", "POST /robots.txt", "GET /.web-bot-auth", "POST /"} {
		f.raw(line, "example.com", http.Header{"Transfer-Encoding": {"chunked\r\n\r\nnot a chunk"}})
		equal(f.t, "a blocked bot after a broken "+line, f.do(get(f.site, "User-Agent", "GPTBot/1.4")).status, http.StatusForbidden)
	}
	for _, target := range []string{"/private", "/%70rivate", "//private", "/a/../private", f.site + "/private"} {
		got := f.raw("GET "+target, strings.TrimPrefix(f.site, "https://"), http.Header{"User-Agent": {"Googlebot/2.1"}})
		equal(f.t, "a crawler at "+target, got.status, http.StatusForbidden)
	}
	equal(f.t, "a person at /private", f.status(get(f.site+"/private")), "unsigned")
}

func (f *front) checkPeople() {
	const size = 900_000
	equal(f.t, "an upload", f.received(f.do(request("PUT", f.site, strings.NewReader(strings.Repeat("a", size)), "Expect", "100-continue"))).BodyBytes, size)
	equal(f.t, "a chunked upload", f.received(f.do(request("POST", f.site, io.MultiReader(strings.NewReader(strings.Repeat("a", size)))))).BodyBytes, size)

	// The proxy repeats the target in X-Forwarded-Uri, but each of them accepts this much.
	long := strings.Repeat("a", 6000)
	equal(f.t, "large headers", f.status(get(f.site+"/?"+long, "Cookie", "a="+long, "Referer", long)), "unsigned")

	client := &http.Client{Transport: f.client.Transport} // a timeout would hide the connection
	resp, err := client.Do(get(f.site, "Connection", "Upgrade", "Upgrade", "websocket"))
	if err != nil {
		f.t.Fatal(err)
	}
	defer resp.Body.Close()
	if equal(f.t, "a WebSocket's status", resp.StatusCode, http.StatusSwitchingProtocols); resp.StatusCode == http.StatusSwitchingProtocols {
		fmt.Fprint(resp.Body.(io.Writer), "ping")
		equal(f.t, "its echo", string(testbot.Must(io.ReadAll(io.LimitReader(resp.Body, 4)))), "ping")
	}
}

func TestForwardAuthRefusalsReachTheClient(t *testing.T) {
	for proxy, start := range frontProxies {
		t.Run(proxy, func(t *testing.T) {
			f, failing := newFront(t), newBot(t)
			failing.Fail()
			f.startService("agent failing " + failing.URL + "\nrequire partner failing\nnonce once\nlimit partner 2/1h")
			start(f, gated)
			expect := func(req *http.Request, status int, retry, challenged bool) {
				t.Helper()
				got := f.do(req)
				seconds, _ := strconv.Atoi(got.header.Get("Retry-After"))
				equal(t, "status, Retry-After, Accept-Signature and Cache-Control",
					fmt.Sprint(got.status, seconds > 0, got.header["Accept-Signature"] != nil, got.header["Cache-Control"]), fmt.Sprint(status, retry, challenged, []string{"no-store"}))
			}
			expect(get(f.site, forgedIdentity...), http.StatusForbidden, false, true)
			expect(failing.Signature().Apply(get(f.site)), http.StatusServiceUnavailable, true, false)
			signed := f.signed("GET", "/", nil)
			equal(t, "the first use", f.status(signed), "verified")
			expect(signed, http.StatusTooManyRequests, false, true)
			equal(t, "the last of the budget", f.status(f.signed("GET", "/", nil)), "verified")
			expect(f.signed("POST", "/", strings.NewReader("text")), http.StatusTooManyRequests, true, false)
			contains(t, f.do(get(f.site+"/robots.txt")).body, "Disallow: /private")

			f.service.stop()
			for _, target := range []string{"/", "/robots.txt"} {
				if got := f.do(get(f.site+target, forgedIdentity...)); got.status < http.StatusInternalServerError {
					t.Errorf("%s while the service is down: %+v", target, got)
				}
			}
		})
	}
}

// inServer adds lines to the server block of the nginx config.
func inServer(lines string) func(string) string {
	return func(config string) string {
		return "proxy_cache_path cache keys_zone=pages:1m;\n" + strings.Replace(config, "\nserver {\n", "\nserver {\n"+lines+"\n", 1)
	}
}

func TestNginxInternalRedirectAsksOnce(t *testing.T) {
	f := newFront(t)
	f.page("folder/index.html", "index")
	f.startService("nonce once\nlimit partner 7/1h")
	f.startNginx(inServer(`
		location /folder/ { index index.html; }
		location /scripts/ { index /front; }
		location /tried/ { try_files $uri /front; }
		location /missing/ { error_page 403 404 405 = @app; }
		location /large/ { client_max_body_size 5m; proxy_pass http://` + f.app + `; }`))

	equal(t, "index", f.do(f.signed("GET", "/folder/", nil)).body, "index")
	for _, target := range []string{"/scripts/", "/tried/a", "/missing/a"} {
		for _, method := range []string{"GET", "POST"} {
			seen := f.received(f.do(f.signed(method, target, strings.NewReader("text"))))
			equal(t, target, fmt.Sprint(seen.Method, seen.BodyBytes, seen.Header["X-Bot-Name"], seen.Header["X-Bot-Status"]), method+"4 [partner] [verified]")
		}
	}
	equal(t, "the eighth request", f.do(f.signed("GET", "/folder/", nil)).status, http.StatusTooManyRequests)
	equal(t, "a refusal that error_page sends to the application", f.do(get(f.site+"/missing/a", "User-Agent", "GPTBot/1.4")).status, http.StatusForbidden)
	equal(t, "an upload that only its location allows", f.received(f.do(request("POST", f.site+"/large/", strings.NewReader(strings.Repeat("a", 2<<20))))).BodyBytes, 2<<20)
	long := strings.Repeat("a", 7500)
	equal(t, "the most headers that nginx takes", f.status(get(f.site+"/?"+long, "Cookie", long, "Referer", long, "Authorization", long)), "unsigned")
	equal(t, "a header that only the service rejects", f.raw("GET /", "example.com", http.Header{"X-Odd": {"\x01"}}).status, http.StatusBadRequest)
	equal(t, "the internal location", f.do(get(f.site+"/.web-bot-auth")).status, http.StatusNotFound)
}

func TestNginxCachesNoBotsCopy(t *testing.T) {
	f, outer := newFront(t), testbot.FreePort()
	f.startService("")
	f.startNginx(func(config string) string {
		return inServer("proxy_cache pages;\nproxy_cache_valid any 1h;")(config) + fmt.Sprintf(`
			proxy_cache_path outer keys_zone=outer:1m;
			server {
				listen 127.0.0.1:%d;
				location / { proxy_cache outer; proxy_set_header Host example.com; proxy_pass https://127.0.0.1:%d; }
			}`, outer, f.https)
	})
	for name, url := range map[string]string{"its own cache": f.site + "/own", "a cache further out": fmt.Sprint("http://example.com:", outer, "/outer")} {
		signedFor := strings.Replace(url, fmt.Sprint("http://example.com:", outer), "https://example.com", 1)
		equal(t, name+", the bot", f.status(sentTo(f.bot.Signature().Apply(get(signedFor)), url)), "verified")
		equal(t, name+", the first person", f.status(get(url, "X-Visitor", "first")), "unsigned")
		equal(t, name+", whose copy the next gets", f.received(f.do(get(url))).Header.Get("X-Visitor"), "first")
	}
	equal(t, "a bot at a cached page", f.status(f.signed("GET", "/own", nil)), "verified")
	equal(t, "a blocked bot at a cached page", f.do(get(f.site+"/own", "User-Agent", "GPTBot/1.4")).status, http.StatusForbidden)
}

// A stand-in for the service gives the statuses, and notes the connections.
func TestProxiesKeepTheirConnectionAndEachStatus(t *testing.T) {
	for proxy, start := range frontProxies {
		t.Run(proxy, func(t *testing.T) {
			var connections sync.Map
			service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				connections.Store(r.RemoteAddr, true)
				if status, err := strconv.Atoi(r.Header.Get("X-Status")); err == nil {
					w.WriteHeader(status)
				}
			}))
			defer service.Close()
			f := newFront(t)
			f.service.http = testbot.Must(strconv.Atoi(service.URL[strings.LastIndex(service.URL, ":")+1:]))
			start(f, asWritten)
			for _, status := range []int{200, 403, 413, 429, 503, 200} {
				equal(t, "status", f.do(request("POST", f.site, strings.NewReader("text"), "X-Status", strconv.Itoa(status))).status, status)
			}
			count := 0
			for range connections.Range {
				count++
			}
			equal(t, "connections to the service", count, 1)
		})
	}
}

func TestForwardAuthServiceAlone(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	const site = "http:// {\nweb_bot_auth {\nforward_auth\nauthority a.test\nagent bot %s\n%s\n}\n}"
	question := []string{"X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/", "X-Forwarded-Host", "a.test"}
	r.load(site, bot.URL, "")
	equal(t, "a peer that is not trusted", r.do(get("http://service.test/", question...)).status, http.StatusForbidden)
	equal(t, "robots.txt without the option", r.do(get("http://service.test/robots.txt")).status, http.StatusNotFound)

	r.global = trustLoopback
	r.load(site, bot.URL, "robots http://"+upstream(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })+"/robots.txt")
	equal(t, "robots.txt that has not loaded", r.do(get("http://service.test/robots.txt", question...)).status, http.StatusServiceUnavailable)
	equal(t, "a POST of robots.txt", r.do(request("POST", "http://service.test/robots.txt", nil, question...)).status, http.StatusMethodNotAllowed)
	for _, header := range [][]string{nil, question[:2], question[2:], append([]string{"X-Forwarded-Uri", "/other"}, question...)} {
		equal(t, fmt.Sprint("a question with ", header), r.do(get("http://service.test/", header...)).status, http.StatusForbidden)
	}
	ask := func(signed *http.Request, header ...string) string {
		return r.do(sentTo(signed, "http://service.test/", header...)).header.Get("X-Bot-Status")
	}
	equal(t, "a signature", ask(bot.Signature().Apply(home()), question...), "verified")
	equal(t, "one for the service's host", ask(bot.Signature().Apply(get("http://service.test/")), question[:4]...) == "verified", false)
	digest := bot.Signature().Cover("content-digest").Apply(home("Content-Digest", "sha-256=:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=:"))
	equal(t, "one that covers a digest", ask(digest, question...), "unverified")
}
