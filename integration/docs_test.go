package integration

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func readText(path string) string { return string(testbot.Must(os.ReadFile(path))) }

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
	reference := readText(repository + "/docs/reference.md")
	expect := func(text, pattern, prefix string) {
		t.Helper()
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
		if len(matches) == 0 {
			t.Errorf("nothing matches %s in:\n%s", pattern, text)
		}
		for _, match := range matches {
			if !strings.Contains(reference, prefix+match[1]) {
				t.Errorf("the reference lacks %s", match[1])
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
		expect(options, `(\w+)`, "`")
	}
	expect(readText(repository+"/verifier/reason/reason.go"), `Reason = "(\w+)"`, "| `")
	expect(strings.Join(placeholdersInTheLog(t), " "), `(\w+)`, "| `")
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
