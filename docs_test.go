package webbotauth

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func readText(path string) string { return string(testbot.Must(os.ReadFile(path))) }

// filesEndingIn returns the text of the repository's files with this suffix, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	equal(t, "walking", filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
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
	reference := readText("docs/reference.md")
	expect := func(file, pattern, prefix string) {
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(readText(file), -1)
		if len(matches) == 0 {
			t.Errorf("nothing in %s matches %s", file, pattern)
		}
		for _, match := range matches {
			if !strings.Contains(reference, prefix+match[1]) {
				t.Errorf("the reference lacks %s", match[1])
			}
		}
	}
	expect("caddyfile.go", `(?m)^\t+"(\w+)": `, "`")
	expect("internal/verifier/verdict.go", `Reason = "(\w+)"`, "| `")
	expect("placeholders.go", `\{"(\w+)", func`, "| `")
	for _, e := range agents.Catalog() {
		contains(t, reference, "| `"+e.Name+"` | `"+e.Operator+"` | `"+e.Purpose+"` | "+e.URL+" |")
	}
}

func TestConformanceNamesRealTests(t *testing.T) {
	var tests strings.Builder
	for _, text := range filesEndingIn(t, "_test.go") {
		tests.WriteString(text)
	}
	for _, name := range regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w+`).FindAllString(readText("docs/conformance.md"), -1) {
		if !strings.Contains(tests.String(), "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}
