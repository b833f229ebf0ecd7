package integration

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func readText(path string) string { return string(testbot.Must(os.ReadFile(path))) }

// manualPage returns the text of a page under docs/, whatever line ends the checkout gave it.
func manualPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repository, "docs", name+".md"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r", "")
}

// exampleIn returns the first block of one language that follows a heading of a page.
func exampleIn(t *testing.T, page, heading, language string) string {
	t.Helper()
	_, section, _ := strings.Cut(manualPage(t, page), "# "+heading+"\n")
	_, rest, _ := strings.Cut(section, "```"+language+"\n")
	block, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("%s.md has no %s block under %q", page, language, heading)
	}
	return block
}

// filesEndingIn returns the text of the repository's files with this suffix, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	equal(t, "walking", filepath.WalkDir(repository, func(path string, entry fs.DirEntry, err error) error {
		if entry.Name() == "node_modules" {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, suffix) {
			files[path] = readText(path)
		}
		return err
	}), nil)
	return files
}

// inFolderWithFiles runs the test where the files that the docs' examples name exist.
func inFolderWithFiles(t testing.TB) {
	t.Chdir(t.TempDir())
	for name, content := range map[string][]byte{
		"partner.pem": testbot.NewKey().PublicPEM(), "bot.pem": testbot.NewKey().PrivatePEM(), "bot-next.pem": testbot.NewKey().PrivatePEM(),
		"ca.pem": ca.PEM(), "registry.txt": []byte("https://listed.example\n"), "robots.txt": []byte("User-agent: *\nDisallow: /private/\n"),
	} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryCaddyfileInTheDocsAdapts(t *testing.T) {
	pages := filesEndingIn(t, ".md")
	inFolderWithFiles(t)
	count := 0
	for path, page := range pages {
		for _, match := range fencedCaddyfile.FindAllStringSubmatch(page, -1) {
			count++
			if _, err := adapt([]byte(match[1])); err != nil {
				t.Errorf("%s: %v in:\n%s", path, err, match[1])
			}
			equal(t, path+", formatted", string(caddyfile.Format([]byte(match[1]))), match[1])
		}
	}
	if count < len(recipeTests) {
		t.Errorf("found only %d Caddyfiles", count)
	}
}

func TestLinksInTheDocsResolve(t *testing.T) {
	punctuation := regexp.MustCompile(`[^a-z0-9 _#\n-]`)
	for path, page := range filesEndingIn(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			text, err := os.ReadFile(target)
			headings := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(text)), ""), " ", "-")
			if err != nil || (link[2] != "" && !strings.Contains(headings, "#-"+link[2]+"\n")) {
				t.Errorf("%s: broken link %s", path, link[0])
			}
		}
	}
}

func TestReferenceIsComplete(t *testing.T) {
	caddyfileOptions, jsonFields, _ := strings.Cut(manualPage(t, "reference"), "\n## JSON\n")
	expect := func(page, text, pattern, format string) {
		t.Helper()
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
		if len(matches) == 0 {
			t.Errorf("nothing matches %s in:\n%s", pattern, text)
		}
		for _, match := range matches {
			if !regexp.MustCompile(fmt.Sprintf(format, match[1])).MatchString(page) {
				t.Errorf("the manual lacks %s", match[1])
			}
		}
	}
	// The error for an unknown option lists the options of its block.
	for _, text := range []string{
		"{\nweb_bot_auth {\nunknown\n}\n}",
		"localhost {\nweb_bot_auth {\nunknown\n}\n}",
		"localhost {\nweb_bot_auth {\nagent a https://a.example {\nunknown\n}\n}\n}",
		"localhost {\nweb_bot_auth {\nclient_cert a {\nunknown\n}\n}\n}",
		"localhost {\n@m web_bot_auth {\nunknown\n}\n}",
	} {
		_, err := adapt([]byte(text))
		_, options, _ := strings.Cut(fmt.Sprint(err), "expected one of")
		options, _, _ = strings.Cut(options, ", at ")
		expect(caddyfileOptions, options, `(\w+)`, `[\x60\t]%s\b`)
	}
	for _, source := range []string{"module.go", "keystore.go", "matcher.go"} {
		expect(jsonFields, readText(filepath.Join(repository, source)), `json:"(\w+)`, "`%s`")
	}
	expect(caddyfileOptions, strings.Join(placeholdersInTheLog(t), " "), `(\w+)`, "\\| `%s`")
	expect(manualPage(t, "troubleshooting"), readText(repository+"/verifier/reason/reason.go"), `Reason = "(\w+)"`, "\\| `%s`")
}

// placeholdersInTheLog returns the fields of an access-log entry that are also placeholders.
func placeholdersInTheLog(t *testing.T) (names []string) {
	r, bot := newRig(t), newBot(t)
	r.load("https://a.test {\nimport tls\nlog\nweb_bot_auth {\nagent bot %s\n}\n}", bot.URL)
	r.do(bot.Signature().Apply(home()))
	eventually(t, "the request is logged", func() bool { return r.logCount(`"web_bot_auth":{`) == 1 })
	_, entry, _ := strings.Cut(r.log(), `"web_bot_auth":{`)
	var fields map[string]json.RawMessage
	equal(t, "decoding the entry", json.NewDecoder(strings.NewReader("{"+entry)).Decode(&fields), nil)
	for name := range fields {
		r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nrespond {http.webbotauth.%s}\n}", bot.URL, name)
		if !strings.Contains(r.do(home()).body, "http.webbotauth.") {
			names = append(names, name)
		}
	}
	return names
}

func TestConformanceNamesRealTests(t *testing.T) {
	var tests strings.Builder
	for _, text := range filesEndingIn(t, "_test.go") {
		tests.WriteString(text)
	}
	for _, name := range regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w+`).FindAllString(readText(repository+"/docs/conformance.md"), -1) {
		if !strings.Contains(tests.String(), "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}

// loadReferenceSite serves the reference's example under a heading, and returns the key of its partner.
func loadReferenceSite(t *testing.T, r *rig, heading string) *testbot.Key {
	key := testbot.NewKey()
	r.load("%s", strings.NewReplacer(
		"example.com {", "example.com {\nimport tls", "partner.pem", r.write("partner.pem", key.PublicPEM()), "ca.pem", "DIR/ca.pem",
	).Replace(exampleIn(t, "reference", heading, "caddyfile")))
	return key
}

func TestReferenceExampleOfOneName(t *testing.T) {
	r := mtlsRig(t)
	key := loadReferenceSite(t, r, "Lines with one name")
	equal(t, "with the key", r.do(testbot.NewSignature(key, "").Apply(get("https://example.com/"))).body, "partner monitor signature")

	client := mtlsBot(mtlsCertificate("bot.acme.example")).client(t, r)
	equal(t, "with the certificate", client.do(get("https://example.com/")).body, "partner monitor mtls")
}

func TestReferenceExampleOfSeveralHandlers(t *testing.T) {
	r := newRig(t)
	key := loadReferenceSite(t, r, "Several signatures, several handlers")
	visit := func(path string, components ...string) reply {
		return r.do(testbot.NewSignature(key, "").Cover(components...).Apply(get("https://example.com" + path)))
	}
	equal(t, "the news, with only the host covered", visit("/news").body, "verified partner")
	equal(t, "an order, with only the host covered", visit("/orders/7").status, http.StatusForbidden)
	equal(t, "the news, with more covered", visit("/news", "@method", "@path").body, "verified partner")
	equal(t, "an order, with more covered", visit("/orders/7", "@method", "@path").body, "verified partner")
}

func TestReferenceExampleOfHosts(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	global, site, _ := strings.Cut(exampleIn(t, "reference", "Which hosts are yours", "caddyfile"), "\n}\n")
	r.global = strings.Replace(strings.TrimPrefix(global, "{"), "10.0.0.0/8", "127.0.0.1/32", 1)
	r.load("%s", strings.NewReplacer(
		":8080 {", "http:// {", "web_bot_auth {", "web_bot_auth {\nagent bot "+bot.URL,
		"reverse_proxy app:8080", `respond "{http.webbotauth.name}{http.webbotauth.reason}"`,
	).Replace(site))
	for host, want := range map[string]string{
		"example.com": "bot", "shop.example.com": "bot", "a.shop.example.com": "unknown_authority", "other.example": "unknown_authority",
	} {
		equal(t, host, r.do(bot.Signature().Apply(get("http://"+host+"/"))).body, want)
	}
	forwarded := bot.Signature().Apply(get("http://example.com/", "X-Forwarded-Host", "example.com"))
	forwarded.Host = "backend"
	equal(t, "a changed Host", r.do(forwarded).body, "bot")
}

func TestReferenceExampleOfJSON(t *testing.T) {
	sorted := func(text string) string {
		var object map[string]any
		equal(t, "decoding", json.NewDecoder(strings.NewReader(text)).Decode(&object), nil)
		return string(testbot.Must(json.Marshal(object)))
	}
	adapted := testbot.Must(adapt([]byte(exampleIn(t, "reference", "JSON", "caddyfile"))))
	_, handler, _ := strings.Cut(string(adapted), `"routes":[{"handle":[`)
	equal(t, "the handler", sorted(handler), sorted(exampleIn(t, "reference", "JSON", "json")))
}
