//go:build unix

package integration

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/certmagic"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// patience is well above every timeout that a request can meet by default.
const patience = 15 * time.Second

// A FIFO that nobody writes to blocks whoever opens it, as a file on a stalled network mount does.
func TestStalledStoredFilesHoldUpNothing(t *testing.T) {
	r, bot, listed, list := newRig(t), newBot(t), newBot(t), newBot(t)
	list.Publish(listed.URL)
	r.keystoreOpts, r.client.Timeout = "allow_networks 127.0.0.1", patience
	site := verdictSite("agent bot " + bot.URL + "\nregistry " + list.URL + "/list")
	r.spawn(site)
	r.warm(listed)
	eventually(t, "all is stored", func() bool { return len(r.storedFiles()) == 3 })
	r.kill()
	for _, path := range r.storedFiles() {
		if err := errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o600)); err != nil {
			t.Fatal(err)
		}
	}

	r.spawn(site)
	bots := []*testbot.Bot{bot, listed}
	verdicts := func() string {
		return concurrently(len(bots), func(i int) string { return r.verdict(bots[i].Signature().Apply(home())).outcome() })
	}
	equal(t, "after the start", verdicts(), "map[verified:2]")
	r.reload(site)
	equal(t, "after a reload", verdicts(), "map[verified:2]")
}

func init() { caddy.RegisterModule(stalledStorage{}) }

// stalledStorage is Caddy's default storage, except that the plugin's calls never return.
type stalledStorage struct{ certmagic.Storage }

func (stalledStorage) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.storage.stalled", New: func() caddy.Module { return new(stalledStorage) }}
}

func (*stalledStorage) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (stalledStorage) CertMagicStorage() (certmagic.Storage, error) {
	return stalledStorage{&certmagic.FileStorage{Path: caddy.AppDataDir()}}, nil
}

func (s stalledStorage) Load(ctx context.Context, key string) ([]byte, error) {
	stall(key)
	return s.Storage.Load(ctx, key)
}

func (s stalledStorage) Store(ctx context.Context, key string, value []byte) error {
	stall(key)
	return s.Storage.Store(ctx, key, value)
}

func stall(key string) {
	if strings.HasPrefix(key, "web_bot_auth") {
		select {}
	}
}

func TestStalledStorageHoldsUpNothing(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global, r.client.Timeout = "storage stalled", patience
	r.spawn(verdictSite("agent bot " + bot.URL))
	if r.warm(bot); t.Failed() {
		return
	}
	for range 3 {
		next := testbot.NewKey()
		bot.Publish(next.JWK())
		equal(t, "refresh", r.do(request("POST", r.adminURL(refreshPath), nil)).status, http.StatusOK)
		r.expect("verified", testbot.NewSignature(next, strconv.Quote(bot.URL)).Apply(home()))
	}
	equal(t, "files in the usual storage", len(r.storedFiles()), 0)
	r.shutDown()
}
