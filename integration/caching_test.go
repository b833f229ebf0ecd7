package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// sharedCacheHeaders each tell some shared cache to keep a response, whatever Cache-Control says.
var sharedCacheHeaders = []string{"X-Accel-Expires", "Surrogate-Control", "CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "Vercel-CDN-Cache-Control"}

// cacheDirectives returns those of Cache-Control in lower case and in order, then any sharedCacheHeaders.
func cacheDirectives(header http.Header) string {
	found := strings.Fields(strings.ToLower(strings.ReplaceAll(strings.Join(header["Cache-Control"], ","), ",", " ")))
	slices.Sort(found)
	for _, name := range sharedCacheHeaders {
		if header.Get(name) != "" {
			found = append(found, name)
		}
	}
	return strings.Join(found, " ")
}

// cacheableApp answers with the request's Answer lines as Cache-Control, and with all sharedCacheHeaders.
func cacheableApp(t *testing.T) string {
	return upstream(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/hints" {
			w.WriteHeader(http.StatusEarlyHints)
		}
		w.Header()["Cache-Control"] = req.Header["Answer"]
		for _, name := range sharedCacheHeaders {
			w.Header().Set(name, "max-age=600")
		}
		if req.URL.Path == "/stream" {
			w.(http.Flusher).Flush()
			<-req.Context().Done()
		}
	})
}

var untouched = "public " + strings.Join(sharedCacheHeaders, " ")

func TestVerifiedResponsesArePrivate(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nreverse_proxy %s\n}", bot.URL, cacheableApp(t))
	for proto, client := range r.protocols() {
		for answer, want := range map[string]string{
			"":                                  "private",
			"public":                            "private",
			"private":                           "private",
			"no-store":                          "no-store private",
			"public, max-age=60, s-maxage=600":  "max-age=60 private",
			"PUBLIC,S-MaxAge=600":               "private",
			"no-cache\npublic\ns-maxage=600":    "no-cache private",
			`private="Set-Cookie", max-age=600`: "max-age=600 private", // with a field name, the rest may be shared
		} {
			req := bot.Signature().Apply(home())
			if answer != "" {
				req.Header["Answer"] = strings.Split(answer, "\n")
			}
			equal(t, proto+" "+answer, cacheDirectives(r.doWith(client, req).header), want)
		}
		equal(t, "after early hints", cacheDirectives(r.doWith(client, bot.Signature().Apply(get("https://a.test/hints", "Answer", "public"))).header), "private")

		stream, err := client.Do(bot.Signature().Apply(get("https://a.test/stream", "Answer", "public")))
		if err != nil {
			t.Fatal(err)
		}
		stream.Body.Close()
		equal(t, "a stream that has not ended", cacheDirectives(stream.Header), "private")
	}
	equal(t, "unsigned", cacheDirectives(r.do(home("Answer", "public")).header), untouched)
	equal(t, "forged", cacheDirectives(r.do(forged(bot).Apply(home("Answer", "public"))).header), untouched)
}

func TestCaddysOwnResponsesArePrivateToo(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.write("page.txt", []byte("page"))
	for name, directives := range map[string]string{
		"no answer":         "header Cache-Control public",
		"respond":           "header Cache-Control public\nheader CDN-Cache-Control max-age=600\nrespond page",
		"a deferred header": "header >Cache-Control public\nrespond page",
		"a file":            "header Cache-Control public\nroot DIR\nfile_server",
		"compressed":        "header Cache-Control public\nencode {\ngzip\nminimum_length 1\n}\nrespond page",
		"a redirect":        "redir /elsewhere permanent",
		"an error":          "header Cache-Control public\nerror 404",
		"an error page":     "error 404\nhandle_errors {\nheader Cache-Control public\nheader X-Accel-Expires 600\nrespond {http.webbotauth.name}\n}",
	} {
		r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\n%s\n}", bot.URL, directives)
		equal(t, name, cacheDirectives(r.do(bot.Signature().Apply(get("https://a.test/page.txt"))).header), "private")
	}
}

func TestEarlierHandlersCannotMakeAResponsePublic(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https://a.test {\nimport tls\nheader {\n-Server\nCache-Control public\nX-Accel-Expires 600\n}\nencode gzip\n"+
		"handle {\nweb_bot_auth {\nagent bot %s\n}\nrespond page\n}\n}", bot.URL)
	equal(t, "verified", cacheDirectives(r.do(bot.Signature().Apply(home())).header), "private")
	equal(t, "unsigned", cacheDirectives(r.do(home()).header), "public X-Accel-Expires")
}

func TestResponsesToACertificateArePrivate(t *testing.T) {
	r := mtlsRig(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\n%s}\nreverse_proxy %s\n}", mtlsTrust, cacheableApp(t))
	equal(t, "verified", cacheDirectives(mtlsBot(mtlsCertificate("bot.test")).client(t, r).do(home("Answer", "public")).header), "private")
	equal(t, "not verified", cacheDirectives(mtlsBot(mtlsSelfSigned()).client(t, r).do(home("Answer", "public")).header), untouched)
}

func TestSharedCacheLeavesResponsesAlone(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\nrequire bot\nshared_cache\n}\nreverse_proxy %s\n}", bot.URL, cacheableApp(t))
	equal(t, "verified", cacheDirectives(r.do(bot.Signature().Apply(home("Answer", "public"))).header), untouched)
}

func TestVerifiedRequestCanSwitchProtocols(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	app := upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: greeting\r\n\r\nhello")
	})
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\nrequire bot\n}\nreverse_proxy %s\n}", bot.URL, app)
	got := r.do(bot.Signature().Apply(home("Connection", "Upgrade", "Upgrade", "greeting")))
	equal(t, "answer", fmt.Sprint(got.status, " ", got.body), "101 hello")
}
