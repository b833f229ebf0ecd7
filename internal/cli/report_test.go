package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func logLine(host string, age time.Duration) string {
	return fmt.Sprintf(`{"ts":%d,"logger":"http.log.access","request":{"host":%q,"uri":"/\u001b[2J","headers":{"User-Agent":["GPTBot/1.2"]}},"size":5,"status":200}`+"\n",
		time.Now().Add(-age).Unix(), host)
}

func TestReport(t *testing.T) {
	t.Chdir(t.TempDir())
	log := logLine("a.example", time.Hour) + logLine("a.example", 72*time.Hour) + logLine("B.example:8443", time.Hour)
	for name, text := range map[string]string{
		"access.log": log + `{"ts":`, "empty.log": "", "error.log": `{"logger":"tls","msg":"renewed"}`,
		"console.log": "2026/01/01 00:00:00.250\tINFO\thttp.log.access\thandled request\t{}\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{
		"access.log":                         `/\x1b[2J`,
		"access.log error.log empty.log":     "Skipped 1 line: cut short",
		"access.log ./access.log":            "made 3 of 3 requests",
		"access.log -":                       "made 6 of 6 requests",
		"":                                   "Nothing here is proved",
		"--since 2d access.log":              "made 2 of 2 requests",
		"--site b.example --json access.log": `"requests": 1,`,
		"--html page.html access.log":        "gptbot",
		"empty.log":                          "no requests",
		"error.log":                          "the `log` directive",
		"access.log console.log":             "console.log: no access-log entry found: the lines are in Caddy's console format",
		"--html access.log empty.log":        "would overwrite the log access.log",
		"--since yesterday access.log":       `--since: "yesterday" is neither`,
		"--site example.com/blog access.log": `--site: "example.com/blog" is not a host`,
		".":                                  "is a folder",
	} {
		var out strings.Builder
		cmd := reportCommand()
		cmd.SilenceUsage = true
		cmd.SetArgs(append([]string{}, strings.Fields(args)...))
		cmd.SetIn(strings.NewReader(log))
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		if err := cmd.Execute(); !strings.Contains(out.String(), want) {
			t.Errorf("%s: got %v, and want %q in:\n%s", args, err, want, &out)
		}
	}
	if page, err := os.ReadFile("page.html"); err != nil || !strings.Contains(string(page), "<b>gptbot</b>") || holdsLog("page.html") {
		t.Errorf("got %v and the page %s", err, page)
	}
}

func TestOnlyLongWorkShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal strings.Builder
		shown := newProgressBar(&terminal, 4)
		fmt.Fprint(shown, "a")
		if terminal.Len() > 0 {
			t.Errorf("short work shows %q", &terminal)
		}
		for range 2 {
			time.Sleep(time.Second)
			fmt.Fprint(shown, "b")
		}
		if !strings.Contains(terminal.String(), "75%") {
			t.Errorf("the terminal got %q", &terminal)
		}
		if n, err := fmt.Fprint(shown, "grown"); n != 5 || err != nil {
			t.Errorf("past the size, a write gives %d and %v", n, err)
		}
	})
}
