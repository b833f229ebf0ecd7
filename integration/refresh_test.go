package integration

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// adminCommand runs a web-bot-auth command against the rig's admin API.
func (r *rig) adminCommand(args ...string) (string, error) {
	output, err := caddyCommand(r.t, append([]string{"web-bot-auth", "--address", fmt.Sprint("127.0.0.1:", r.admin)}, args...)...).CombinedOutput()
	return string(output), err
}

// replacedFiles is a running Caddy whose key file and client CA file have just been replaced.
type replacedFiles struct {
	*rig
	oldKey, newKey                 *testbot.Key
	oldCertificate, newCertificate tls.Certificate
	// connected has had a connection since before the change.
	connected *mtlsClient
}

func replaceFiles(t *testing.T) *replacedFiles {
	oldCA, newCA := testbot.NewCA(), testbot.NewCA()
	f := &replacedFiles{
		rig: mtlsRig(t), oldKey: testbot.NewKey(), newKey: testbot.NewKey(),
		oldCertificate: oldCA.Issue(mtlsTemplate("bot.test")), newCertificate: newCA.Issue(mtlsTemplate("bot.test")),
	}
	f.write("key.pem", f.oldKey.PublicPEM())
	f.write("clients.pem", oldCA.PEM())
	f.spawn(verdictSite("key pinned DIR/key.pem\n" + strings.Replace(mtlsTrust, "ca.pem", "clients.pem", 1)))
	f.expect("verified", testbot.NewSignature(f.oldKey, "").Apply(home()))
	f.connected = mtlsBot(f.oldCertificate).client(t, f.rig)
	f.connected.expect("verified", home())

	f.write("key.pem", f.newKey.PublicPEM())
	f.write("clients.pem", newCA.PEM())
	return f
}

func (f *replacedFiles) expectNewKey() {
	f.t.Helper()
	f.expect("unknown_key", testbot.NewSignature(f.oldKey, "").Apply(home()))
	f.expect("verified", testbot.NewSignature(f.newKey, "").Apply(home()))
}

func (f *replacedFiles) expectNewCA() {
	f.t.Helper()
	f.connected.expect("bad_certificate", home())
	mtlsBot(f.oldCertificate).client(f.t, f.rig).expect("bad_certificate", home())
	mtlsBot(f.newCertificate).client(f.t, f.rig).expect("verified", home())
}

func TestRefreshReadsFilesAgain(t *testing.T) {
	f := replaceFiles(t)
	f.refresh("")
	f.expectNewKey()
	f.expectNewCA()
}

func TestRefreshOfANameReadsItsFiles(t *testing.T) {
	f := replaceFiles(t)
	f.refresh("pinned")
	f.expectNewKey()
	f.refresh("crawler")
	f.expectNewCA()
}

func TestFilesAreReadAgainEveryMinute(t *testing.T) {
	slow(t)
	f := replaceFiles(t)
	time.Sleep(65 * time.Second)
	f.expectNewKey()
	f.expectNewCA()
}

func TestRefreshReadsTheRootsForFetchesAgain(t *testing.T) {
	r, private := newRig(t), testbot.NewCA()
	bot := testbot.NewBot(private)
	t.Cleanup(bot.Close)
	r.serve("agent bot %s", bot.URL)
	r.expect("directory_unavailable", bot.Signature().Apply(home()))
	r.write("ca.pem", private.PEM())
	r.refresh("")
	r.warm(bot)
}

func TestRefreshFailsForAFileThatItCannotUse(t *testing.T) {
	for _, name := range []string{"key.pem", "clients.pem"} {
		f := replaceFiles(t)
		f.write(name, []byte("half a fi"))
		output, err := f.adminCommand("refresh")
		equal(t, "refresh with a damaged "+name+" fails", err != nil, true)
		contains(t, output, name)
		contains(t, f.log(), "file is failing")
		equal(t, "log lines that promise to use the old "+name, f.logCount("cached_copy_used_until"), 0)
	}
}

func TestRefreshFailsUnlessItFetched(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global, r.keystoreOpts = trustLoopback, "allow_networks 127.0.0.1\nfetch_timeout 15s"
	r.serve("discover")
	r.warm(bot)

	// Hosts that hang take every slot for discovery.
	release := make(chan struct{})
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer close(release)
	for i := range 40 {
		hanging, answered := newBot(t), new(atomic.Bool)
		hanging.Handle(func(http.ResponseWriter, *http.Request) { <-release })
		waiting.Go(func() {
			r.do(hanging.Signature().Apply(home("X-Forwarded-For", fmt.Sprint("203.0.113.", i+1))))
			answered.Store(true)
		})
		eventually(t, "the fetch starts or is refused", func() bool { return hanging.Fetches.Load() > 0 || answered.Load() })
	}
	before := bot.Fetches.Load()
	output, err := r.adminCommand("refresh", bot.URL)
	equal(t, "success of a refresh that printed "+output, err == nil, bot.Fetches.Load() > before)
}
