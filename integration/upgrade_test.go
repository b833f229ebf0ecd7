package integration

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// storeAsFirstRelease saves a document in format 1, under the name that the first release gave it.
// Its freshness ended an hour ago. This function must never be changed to make a test pass.
func (r *rig) storeAsFirstRelease(folder, policy, url, body string) {
	const format = `{"version":1,"url":%q,"sha256":"%x","body":%q,"header":{"Etag":["\"1\""]},"fetched":%q,"fresh_until":%q}`
	ago := func(d time.Duration) string { return time.Now().Add(-d).UTC().Format(time.RFC3339Nano) }
	folder = filepath.Join("storage", "web_bot_auth", folder)
	equal(r.t, "making the folder", os.MkdirAll(filepath.Join(r.dir, folder), 0o700), nil)
	r.write(filepath.Join(folder, fmt.Sprintf("%x.json", sha256.Sum256([]byte(policy+" "+url)))),
		fmt.Appendf(nil, format, url, sha256.Sum256([]byte(body)), base64.StdEncoding.EncodeToString([]byte(body)), ago(2*time.Hour), ago(time.Hour)))
}

func TestUpgradeDuringAnOutage(t *testing.T) {
	r, bot, moved, listed, registry := newRig(t), newBot(t), newBot(t), newBot(t), newBot(t)
	keysURL, registryURL := moved.URL+"/keys?token=a-secret", registry.URL+"/list"
	r.storeAsFirstRelease("directory", "any", bot.ID(), testbot.Set(bot.Key.JWK()))
	r.storeAsFirstRelease("directory", "any", keysURL, testbot.Set(moved.Key.JWK()))
	r.storeAsFirstRelease("registry", "any", registryURL, listed.URL+"\n")
	r.storeAsFirstRelease("directory", "public[127.0.0.1/32 10.0.0.0/8]", listed.ID(), testbot.Set(listed.Key.JWK()))
	for _, down := range []*testbot.Bot{bot, moved, listed, registry} {
		down.Fail()
	}

	r.keystoreOpts = "allow_networks 127.0.0.1 10.0.0.0/8"
	r.serve("agent bot %s\nagent moved https://moved.test {\nkeys_url %s\n}\nregistry %s", bot.URL, keysURL, registryURL)
	equal(t, "an agent", r.expect("verified", post(bot.Signature())).Name, "bot")
	equal(t, "an agent with keys_url", r.expect("verified", post(testbot.NewSignature(moved.Key, `"https://moved.test"`))).Name, "moved")
	equal(t, "a registry's agent", r.expect("verified", post(listed.Signature())).Agent, listed.ID())
	r.expect("bad_signature", post(forged(bot)))
}
