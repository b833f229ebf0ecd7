package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// pathWithCaddy returns a PATH on which caddy is the test binary.
func pathWithCaddy(t *testing.T) string {
	dir := t.TempDir()
	if err := os.Symlink(testbot.Must(os.Executable()), filepath.Join(dir, "caddy")); err != nil {
		testenv.Missing(t, "symbolic links")
	}
	return dir + string(filepath.ListSeparator) + os.Getenv("PATH")
}

// TestScripts gives each script a running Caddy at $ADMIN that publishes and trusts the key
// $KEYS/bot.pem at $BOT, and also lists an agent whose directory is down.
func TestScripts(t *testing.T) {
	r, key, down := newRig(t), testbot.NewKey(), newBot(t)
	down.Fail()
	r.write("bot.pem", key.PrivatePEM())
	r.write("bot.jwk", []byte(key.PrivateJWK()))
	r.write("public.pem", key.PublicPEM())
	bot := fmt.Sprint("https://127.0.0.1:", r.https)
	r.load("%s {\nimport tls\nweb_bot_auth_directory {\nkey DIR/bot.pem\n}\nweb_bot_auth {\nagent bot %[1]s\nagent down %s\n}\n}", bot, down.URL)

	path := pathWithCaddy(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "PATH="+path, "HOME="+env.WorkDir, asCaddy+"=1", "GORACE=atexit_sleep_ms=0",
				"KEYS="+r.dir, "KEYID="+key.Thumbprint, "BOT="+bot, "DOWN="+down.URL, fmt.Sprint("ADMIN=127.0.0.1:", r.admin))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// join OUT FILE... concatenates files, of which one may be stdout.
			"join": func(ts *testscript.TestScript, _ bool, args []string) {
				var text strings.Builder
				for _, name := range args[1:] {
					text.WriteString(ts.ReadFile(name))
				}
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text.String()), 0o600))
			},
		},
	})
}
