package cli

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

func TestCheckAnswersForCloudflare(t *testing.T) {
	ca := testbot.NewCA()
	bot := testbot.NewBot(ca)
	defer bot.Close()
	directory := testbot.Must(signer.NewDirectory(signer.DirectoryConfig{Keys: []signer.DirectoryKey{{Key: bot.Key.Private}}}))
	bot.Handle(func(w http.ResponseWriter, r *http.Request) {
		if err := directory.Serve(w, r, r.Host); err != nil {
			t.Error(err)
		}
	})
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, ca.PEM(), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(args ...string) string {
		var out strings.Builder
		cmd := checkCommand()
		cmd.SetOut(&out)
		cmd.SetArgs(append(args, "--ca-file", caFile))
		if err := cmd.Execute(); err != nil {
			t.Errorf("%v: %v\n%s", args, err, &out)
		}
		return out.String()
	}

	for path, want := range map[string]string{
		"":           "\nCloudflare: the directory meets its rules.\n\nNext: Register ",
		"/keys.json": "\nCloudflare: the directory does not meet its rules.\nfailure  location ",
	} {
		if got := run(bot.URL + path); !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
		var report struct {
			Cloudflare struct {
				OK       bool
				Findings []struct{ Check string }
			}
		}
		text := run(bot.URL+path, "--json")
		if err := json.Unmarshal([]byte(text), &report); err != nil || report.Cloudflare.OK != (path == "") || report.Cloudflare.Findings == nil {
			t.Errorf("%q: got %s, %v", path, text, err)
		}
	}
}
