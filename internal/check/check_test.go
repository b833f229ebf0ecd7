package check

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

// expect compares the findings that did not pass, written as check:level, with want.
func expect(t *testing.T, name string, report *Report, want string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.Level != Pass {
			got = append(got, f.Check+":"+string(f.Level))
		}
		if (f.Fix == "") != (f.Level == Pass) {
			t.Errorf("%s: the fix does not suit %+v", name, f)
		}
	}
	if strings.Join(got, " ") != want || report.OK == strings.Contains(want, "failure") {
		t.Errorf("%s:\n got %s\nwant %s\n%+v", name, strings.Join(got, " "), want, report)
	}
}

func TestFindings(t *testing.T) {
	ca := testbot.NewCA()
	bot := testbot.NewBot(ca)
	defer bot.Close()
	fetcher := fetch.NewFetcher(fetch.Options{Roots: ca.Pool})
	key, ecdsa := signer.DirectoryKey{Key: bot.Key.Private}, signer.DirectoryKey{Key: testbot.NewKeyFor(httpsig.ECDSAP384).Private}

	type response = httptest.ResponseRecorder
	set := func(name, value string) func(*response) { return func(w *response) { w.Header().Set(name, value) } }
	input := func(from, to string) func(*response) {
		return func(w *response) {
			set("Signature-Input", strings.Replace(w.Header().Get("Signature-Input"), from, to, 1))(w)
		}
	}
	body := func(text string) func(*response) {
		return func(w *response) { w.Body.Reset(); w.Body.WriteString(text) }
	}
	kid := `"kid":"` + bot.Key.Thumbprint + `"`
	for name, test := range map[string]struct {
		path, signedFor string
		keys            []signer.DirectoryKey
		after           time.Duration
		change          func(*response)
		want            string
	}{
		"good":            {},
		"another path":    {path: "/keys.json", change: set("Content-Type", "application/json"), want: "location:warning"},
		"ECDSA":           {keys: []signer.DirectoryKey{key, ecdsa}, want: "algorithm:warning"},
		"redirect":        {change: func(w *response) { w.Code = http.StatusFound }, want: "status:failure"},
		"plain JSON":      {change: set("Content-Type", "application/json"), want: "media_type:failure"},
		"no-store":        {change: set("Cache-Control", "no-store"), want: "caching:warning"},
		"cached a year":   {change: set("Cache-Control", "max-age=31536000"), want: "caching:warning"},
		"another host":    {signedFor: "b.test", want: "signature:failure"},
		"old signature":   {after: 30 * 24 * time.Hour, want: "signature:failure"},
		"from future":     {after: -time.Hour, want: "signature:failure"},
		"another tag":     {change: input("directory", "x"), want: "signature:failure digest:warning"},
		"without req":     {change: input(";req", ""), want: "signature:failure"},
		"damaged input":   {change: input("(", "(("), want: "signature:failure digest:warning"},
		"byte order mark": {change: func(w *response) { body("\ufeff" + w.Body.String())(w) }, want: "key_set:failure"},
		"web page":        {change: body("<html>"), want: "key_set:failure"},
		"empty":           {change: body(testbot.Set()), want: "key_set:failure"},
		"private":         {change: body(testbot.Set(bot.Key.PrivateJWK())), want: "key_set:failure key_set:failure"},
		"single JWK":      {change: body(bot.Key.JWK(kid)), want: "key_set:failure digest:failure"},
		"no kid":          {change: body(testbot.Set(bot.Key.JWK())), want: "kid:warning digest:failure"},
		"short kid":       {change: body(testbot.Set(bot.Key.JWK(`"kid":"a"`))), want: "kid:failure digest:failure"},
		"expired":         {change: body(testbot.Set(bot.Key.JWK(kid, `"exp":1`))), want: "key_validity:warning key_validity:failure digest:failure"},
		"milliseconds":    {change: body(testbot.Set(bot.Key.JWK(kid, `"nbf":1700000000000`))), want: "key_validity:warning digest:failure"},
		"key not signed":  {change: body(testbot.Set(bot.Key.JWK(kid), testbot.NewKey().JWK())), want: "kid:warning signature:failure digest:failure"},
	} {
		if test.keys == nil {
			test.keys = []signer.DirectoryKey{key}
		}
		d := testbot.Must(signer.NewDirectory(signer.DirectoryConfig{Keys: test.keys}))
		bot.Handle(func(w http.ResponseWriter, r *http.Request) {
			recorded := httptest.NewRecorder()
			if err := d.Serve(recorded, r, cmp.Or(test.signedFor, r.Host)); err != nil {
				t.Error(err)
			}
			if test.change != nil {
				test.change(recorded)
			}
			maps.Copy(w.Header(), recorded.Header())
			w.Header().Del("Content-Length")
			w.WriteHeader(recorded.Code)
			_, _ = recorded.Body.WriteTo(w)
		})
		expect(t, name, Directory(fetcher, bot.URL+test.path, time.Now().Add(test.after)), test.want)
	}
	expect(t, "plain HTTP", Directory(fetcher, strings.Replace(bot.URL, "https", "http", 1), time.Now()), "https:failure")
}

// recorded examines a response that was saved from url.
func recorded(url string, header http.Header, body string, at int64) *Report {
	c := &checker{fetched: fetched{
		url: testbot.Must(agents.Parse(url)), response: &http.Response{StatusCode: http.StatusOK, Header: header},
		body: []byte(body), now: time.Unix(at, 0),
	}}
	c.examine()
	return c.report()
}

func TestRealDirectories(t *testing.T) {
	const captured, unsigned = 1792881118, "signature:failure digest:warning caching:warning"
	want := map[string]string{
		"chatgpt-2026-10":         "caching:warning",
		"chatgpt-2026-09-old-key": "media_type:failure key_validity:warning key_validity:failure " + unsigned,
		"google-2026-10":          strings.Repeat("kid:failure ", 5) + strings.Repeat("signature:failure ", 4) + "digest:warning",
		"ahrefs-2026-06":          "media_type:failure " + unsigned, // saved without its header
		"shopify-2026-08":         "key_set:failure " + unsigned,
		"you-com":                 "kid:warning " + unsigned,
		"cloudflare-demo":         "key_validity:warning test_key:failure " + unsigned,
		"browserless-2026-09":     "media_type:failure key_set:failure caching:warning",
	}
	for _, v := range testenv.JSONVector[[]struct {
		ID, URL, Body string
		Headers       map[string]string
	}](t, "directories.json") {
		header := http.Header{}
		for name, value := range v.Headers {
			header.Set(name, value)
		}
		report := recorded(v.URL, header, v.Body, captured)
		expect(t, v.ID, report, want[v.ID])
		if report.Cloudflare.OK != (v.ID == "chatgpt-2026-10") {
			t.Errorf("%s: for Cloudflare, got %+v", v.ID, report.Cloudflare)
		}
		delete(want, v.ID)
	}
	if len(want) > 0 {
		t.Errorf("not among the vectors: %v", want)
	}
}

func TestSignedDirectoryVectors(t *testing.T) {
	vectors := testenv.JSONVector[struct {
		Responses []struct {
			Name    string
			At      int64 `json:"verify_at"`
			Message struct {
				Headers [][2]string
				Body    string
			}
		} `json:"directory_responses"`
	}](t, "webbotauth.json").Responses
	if len(vectors) == 0 {
		t.Fatal("no signed directory among the vectors")
	}
	for _, v := range vectors {
		header := http.Header{}
		for _, field := range v.Message.Headers {
			header.Add(field[0], field[1])
		}
		expect(t, v.Name, recorded("https://signature-agent.test", header, v.Message.Body, v.At), "test_key:failure caching:warning")
	}
}
