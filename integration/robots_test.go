package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// peoplesHeaders are sent by browsers, apps and editors, many of them with a word that lists of bots have too.
var peoplesHeaders = []string{
	personsBrowser,
	"Mozilla/5.0 (X11; Linux x86_64; rv:144.0) Gecko/20100101 Firefox/144.0",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 DuckDuckGo/7 Safari/605.1.15",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148 [LinkedInApp]/9.31",
	"Mozilla/5.0 (Linux; Android 11; Spider A10) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
	"Mozilla/5.0 (Linux; Android 13; CUBOT KINGKONG 9) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Mobile Safari/537.36 NAVER(inapp; search; 2000; 12.10.5)",
	personsBrowser + " OPR/122.0.0.0",
	personsBrowser + " Code/1.105.0 Electron/37.6.0",
	personsBrowser + " Cursor/1.7.44 Electron/34.5.8",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_11_1) AppleWebKit/601.2.4 (KHTML, like Gecko) Version/9.0.1 Safari/601.2.4 facebookexternalhit/1.1 Facebot Twitterbot/1.0",
	"Lynx/2.9.0 libwww-FM/2.14 SSL-MM/1.4.1 GNUTLS/3.8.3",
	"",
}

func TestPastedListOfAICrawlersIsEnforced(t *testing.T) {
	r := newRulesRig(t)
	list := testenv.Vector(t, "robots/ai.robots.txt")
	r.write("robots.txt", list)
	sentByEditors := []string{"Code", "Cursor", "Devin", "Trae"}
	for _, options := range []string{"", "crawlers"} {
		r.site(options + "\nrobots DIR/robots.txt")
		tokens := 0
		for line := range strings.Lines(string(list)) {
			if token, found := strings.CutPrefix(strings.TrimSpace(line), "User-agent: "); found && !slices.Contains(sentByEditors, token) {
				tokens++
				r.answers(403, realCrawler(token, "/"))
				r.answers(403, visitFrom(remotePeer, token, "/page"))
			}
		}
		equal(t, "the list has over 100 tokens", tokens > 100, true)
		for _, header := range peoplesHeaders {
			r.answers(200, visitFrom(remotePeer, header, "/"))
		}
		r.answers(200, realCrawler("Googlebot", "/"))
		r.answers(200, realCrawler("bingbot", "/"))
		equal(t, "the served copy", r.answers(200, realCrawler("GPTBot", "/robots.txt")).body, string(list))
	}
}

func TestRealSitesRobotsTxtRefusesNoPerson(t *testing.T) {
	r := newRulesRig(t)
	for _, name := range []string{"en.wikipedia.org.txt", "www.google.com.txt", "www.linkedin.com.txt"} {
		r.write("robots.txt", testenv.Vector(t, "robots/"+name))
		r.site(wholePolicy)
		for _, header := range peoplesHeaders {
			r.answers(200, visitFrom(remotePeer, header, "/search"))
		}
		r.answers(200, realCrawler("Googlebot", "/"))
	}
}

func TestNoSpellingOfADisallowedPathReachesTheFile(t *testing.T) {
	r := newRulesRig(t)
	const secret = "the secret"
	files := []string{"/private/a.txt", "/private/index.html", "/docs/report.pdf", "/café/a b.txt", "/wiki/Special:Log"}
	for _, file := range files {
		equal(t, "making a folder", os.MkdirAll(filepath.Join(r.dir, "www", filepath.Dir(file)), 0o700), nil)
		r.write("www"+file, []byte(secret))
	}
	r.write("robots.txt", []byte("User-agent: *\nDisallow: /private/\nDisallow: /*.pdf$\nDisallow: /café/\nDisallow: /wiki/Special:\nAllow: /*.css\n"))
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\ncrawlers\nrobots DIR/robots.txt\n}\nhandle {\nroot DIR/www\nfile_server browse\n}\n}")

	targets := []string{"/private/", "/private", "/private/.", "/private//", "/private/x/..", "/private/x/../", "/private%2F"}
	for _, file := range files {
		targets = append(targets, spellingsOfPath(file)...)
	}
	served := 0
	for _, target := range targets {
		gets := func(userAgent string) bool {
			got := r.sendRaw(fmt.Sprintf("GET %s HTTP/1.1\r\nHost: a.test\r\nUser-Agent: %s\r\nX-Forwarded-For: %s\r\n\r\n", target, userAgent, crawlerHome))
			return got.body == secret
		}
		if gets(personsBrowser) {
			served++
			equal(t, "GPTBot gets "+target, gets(botsHeader("GPTBot")), false)
			// A search engine gets the other URLs of a file, where robots.txt allows them.
			if !strings.Contains(target, "?") && !strings.HasSuffix(target, "/") {
				equal(t, "Googlebot gets "+target, gets(botsHeader("Googlebot")), false)
			}
		}
	}
	if served < 15*len(files) {
		t.Errorf("file_server took only %d of %d spellings", served, len(targets))
	}
}

// spellingsOfPath returns targets that a server may take for one path.
func spellingsOfPath(path string) []string {
	var escaped strings.Builder
	for _, b := range []byte(path[1:]) {
		fmt.Fprintf(&escaped, "%%%02x", b)
	}
	path = strings.ReplaceAll(path, " ", "%20")
	spellings := []string{path, "/" + escaped.String(), "/" + strings.ToUpper(escaped.String()), strings.ToUpper(path)}
	for _, prefix := range []string{"/", "/.", "/..", "/x/..", "/x/%2e%2E", "/x%2f..", "/%2F", "/x.css/..", "/robots.txt/..", "https://a.test", "HTTP://a.test/"} {
		spellings = append(spellings, prefix+path)
	}
	for _, slash := range []string{"//", "/./", "/x/../", "%2F", "%2f.%2f", `\`, "%5C", "%252F"} {
		spellings = append(spellings, "/"+strings.ReplaceAll(path[1:], "/", slash))
	}
	for _, suffix := range []string{"/", "/.", "/x/..", "/x.css/..", "%2F.", "?", "?x", "?.css", "?/../../x", "#x", "#.css", ";x", "%00", "%20", "."} {
		spellings = append(spellings, path+suffix)
	}
	return spellings
}

func TestSearchEngineGetsWhatRobotsTxtAllowsIt(t *testing.T) {
	r := newRulesRig(t)
	r.write("robots.txt", []byte("User-agent: *\nDisallow: /\nAllow: /$\nAllow: /wiki/\nAllow: /tags/a%2Fb\nAllow: /list?page=\nAllow: /from/https://\nAllow: /*%3A\n"+
		"User-agent: Googlebot-Image\nDisallow: /wiki/\n"))
	r.site("crawlers\nrobots DIR/robots.txt")
	for _, path := range []string{"/", "/wiki/AC%2FDC", "/wiki/Caf%C3%A9", "/wiki/a?next=/../x", "/tags/a%2Fb", "/list?page=2", "/from/https://b.test/", "/a%3Ab"} {
		r.answers(200, realCrawler("Googlebot", path))
	}
	r.answers(403, realCrawler("Googlebot", "/list"))
	r.answers(403, realCrawler("Googlebot-Image", "/wiki/a"))
}

func TestRobotsTxtIsAnsweredByTheHandler(t *testing.T) {
	r := newRulesRig(t)
	r.write("robots.txt", []byte("\uFEFFUSER-AGENT: *\r\nwhat is this line\r\ndisallow: /private/\r\n"))
	r.site("crawlers\nrobots DIR/robots.txt\nlimit * 1/h", "rewrite /old /private/a\nrewrite /private/b /b")
	for range 2 {
		got := r.answers(200, realCrawler("Googlebot", "/robots.txt?x"))
		equal(t, "Content-Type", got.header.Get("Content-Type"), "text/plain; charset=utf-8")
		contains(t, got.body, "disallow: /private/")
	}
	equal(t, "HEAD", r.answers(200, request(http.MethodHead, "https://a.test/robots.txt", nil)).header.Get("Content-Length"), "55")
	r.answers(403, realCrawler("Googlebot", "/private/b"))
	r.answers(200, realCrawler("Googlebot", "/old"))

	r.refreshRobots()
	equal(t, "warnings of the line that was skipped", r.logCount("line 2 ("), 1)

	r.write("robots.txt", []byte("<html>Saved by mistake</html>"))
	r.refreshRobots()
	r.answers(403, realCrawler("Googlebot", "/private/a"))
	r.write("robots.txt", []byte("User-agent: *\nDisallow: /new/\n"))
	r.refreshRobots()
	r.answers(403, realCrawler("bingbot", "/new/a"))
	r.answers(200, realCrawler("bingbot", "/private/a"))
}

// refreshRobots does what would happen within a minute, and returns the status of the sources.
func (r *rulesRig) refreshRobots() string {
	r.t.Helper()
	got := r.askAdmin("POST", "/web-bot-auth/refresh")
	equal(r.t, "the status of refresh", got.status, http.StatusOK)
	return got.body
}

func TestRobotsTxtFromTheApplication(t *testing.T) {
	r := newRulesRig(t)
	var answer atomic.Pointer[reply]
	answer.Store(&reply{status: http.StatusServiceUnavailable})
	r.app = upstream(t, func(w http.ResponseWriter, req *http.Request) {
		if a := answer.Load(); req.URL.Path == "/robots.txt" {
			w.WriteHeader(a.status)
			fmt.Fprint(w, a.body)
		}
	})
	then := func(status int, body string) string {
		answer.Store(&reply{status: status, body: body})
		return r.refreshRobots()
	}
	enforces := func(file, disallowed, allowed string) {
		t.Helper()
		equal(t, "the served copy", r.answers(200, personsVisit("/robots.txt")).body, file)
		r.answers(403, realCrawler("Googlebot", disallowed))
		r.answers(200, realCrawler("Googlebot", allowed))
	}
	const page = "<!doctype html><title>Welcome</title>"
	options := "crawlers\nrobots http://" + r.app + "/robots.txt"

	r.site(options)
	equal(t, "before any copy, the application's own answer", r.do(personsVisit("/robots.txt")).status, http.StatusServiceUnavailable)
	contains(t, then(200, page), "an HTML page")
	r.answers(200, realCrawler("Googlebot", "/private/a"))

	then(200, privateIsDisallowed)
	enforces(privateIsDisallowed, "/private/a", "/new/a")
	for _, failure := range []reply{{status: 500}, {status: 404}, {status: 200, body: page}} {
		then(failure.status, failure.body)
		enforces(privateIsDisallowed, "/private/a", "/new/a")
	}
	r.site(options)
	enforces(privateIsDisallowed, "/private/a", "/new/a")
	contains(t, r.log(), "robots is failing", "status 500")

	const changed = "User-agent: *\nDisallow: /new/\n"
	then(200, changed)
	enforces(changed, "/new/a", "/private/a")

	eventually(t, "the copy is stored", func() bool {
		stored, _ := filepath.Glob(filepath.Join(r.dir, "storage", "*", "robots", "*"))
		return slices.ContainsFunc(stored, func(path string) bool { return holdsText(path, changed) })
	})
	r.stop()
	answer.Store(&reply{status: http.StatusBadGateway})
	r.site(options)
	enforces(changed, "/new/a", "/private/a")
}

// holdsText reports whether the stored document in a file has this body.
func holdsText(path, text string) bool {
	var stored struct{ Body []byte }
	content, err := os.ReadFile(path)
	return err == nil && json.Unmarshal(content, &stored) == nil && string(stored.Body) == text
}
