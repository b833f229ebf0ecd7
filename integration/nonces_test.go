package integration

import (
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

const oneOfAHundred = "map[replayed:99 verified:1]"

// sendCopies sends 100 copies of req at once, spread over the rigs.
func sendCopies(req *http.Request, rigs ...*rig) string {
	return concurrently(100, func(i int) string { return rigs[i%len(rigs)].verdict(req.Clone(req.Context())).outcome() })
}

func TestReplayOnOneNode(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s\nnonce once", bot.URL)
	r.expect("bad_signature", forged(bot).Param("nonce", "n").Apply(home()))
	req := bot.Signature().Param("nonce", "n").Apply(home())
	equal(t, "copies", sendCopies(req, r), oneOfAHundred)

	r.serve("agent renamed %s\nnonce once\nclock_skew 2m", bot.URL)
	equal(t, "copies after a reload", sendCopies(req, r), "map[replayed:100]")
}

// TestReplayAcrossAReload holds half of the copies in the old config while the new one takes the rest.
func TestReplayAcrossAReload(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	release := make(chan struct{})
	bot.Handle(func(w http.ResponseWriter, _ *http.Request) {
		<-release
		fmt.Fprint(w, bot.Key.JWK())
	})
	r.keystoreOpts = "fetch_timeout 1m"
	r.serve("agent bot %s\nnonce once", bot.URL)
	req, reloaded := bot.Signature().Apply(home()), make(chan struct{})
	outcomes := make(chan string)
	go func() {
		outcomes <- concurrently(100, func(i int) string {
			if i%2 == 0 {
				<-reloaded
			}
			return r.verdict(req.Clone(req.Context())).outcome()
		})
	}()
	waiting := func(n int) func() bool {
		return func() bool { return strings.Count(allStacks(), "caddyhttp.(*Server).ServeHTTP(") == n }
	}
	eventually(t, "half wait in the old config", waiting(50))
	r.serve("agent bot %s\nnonce once", bot.URL)
	close(reloaded)
	eventually(t, "half wait in the new one", waiting(100))
	close(release)
	equal(t, "copies", <-outcomes, oneOfAHundred)
}

func TestNonceOutlivesTheMostLenientSkew(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(`https://a.test {
		import tls
		web_bot_auth /strict {
			agent bot %s
			clock_skew 0s
		}
		web_bot_auth /lenient {
			agent bot %[1]s
			nonce once
		}
		import verdict
	}`, bot.URL)
	r.expect("verified", bot.Signature().Apply(get("https://a.test/strict")))
	req := bot.Signature().Valid(0, time.Second).Apply(get("https://a.test/strict"))
	r.expect("verified", req)
	time.Sleep(3 * time.Second)
	r.expect("replayed", sentTo(req, "https://a.test/lenient"))
}

func TestReplayAcrossProcesses(t *testing.T) {
	a, b, bot := newRig(t), newRig(t), newBot(t)
	const password = "p@ss/w#rd %3F"
	redis := testenv.StartRedis(t, "--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no", "--requirepass", password,
		"--tls-cert-file", a.dir+"/site.pem", "--tls-key-file", a.dir+"/site.pem")
	t.Setenv("REDIS_PASSWORD", password)
	for _, r := range []*rig{a, b} {
		r.keystoreOpts = fmt.Sprint("replay_store rediss://:{env.REDIS_PASSWORD}@localhost:", redis.Port)
		r.spawn(verdictSite("nonce once\nagent bot " + bot.URL))
		r.warm(bot)
		// Connections made in advance keep 100 handshakes from competing with the store's timeout.
		concurrently(50, func(int) string { return r.verdict(bot.Signature().Apply(home())).Status })
	}
	a.expect("bad_signature", forged(bot).Param("nonce", "n").Apply(home()))
	req := bot.Signature().Param("nonce", "n").Apply(home())
	equal(t, "copies", sendCopies(req, a, b), oneOfAHundred)

	a.kill()
	a.spawn(verdictSite("nonce once\nagent bot " + bot.URL))
	a.expect("replayed", req)

	a.kill()
	t.Setenv("REDIS_PASSWORD", password+"wrong")
	a.spawn(verdictSite("nonce once\nagent bot " + bot.URL))
	a.expect("replay_store_unavailable", bot.Signature().Apply(home()))
	contains(t, a.log(), "WRONGPASS")
	if text := a.log() + a.do(get(a.adminURL("/config/"))).body; strings.Contains(text, "w#rd") || strings.Contains(text, "w%23rd") {
		t.Errorf("the password is in the log or the config:\n%s", text)
	}
}

func TestRedisOutage(t *testing.T) {
	redis := testenv.StartRedis(t)
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "replay_store " + redis.URL()
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)

	redis.Stop()
	for range 50 {
		equal(t, "status", r.expect("replay_store_unavailable", bot.Signature().Apply(home())).Status, "unverified")
	}
	r.expect("unsigned", home())
	r.expect("verified", bot.Signature().Without("nonce").Apply(home()))

	redis.Start()
	eventually(t, "the store recovers", func() bool { return r.verdict(bot.Signature().Apply(home())).Verified })
	equal(t, "lines on failing", r.logCount("replay store is failing"), 1)
	equal(t, "lines on recovering", r.logCount("replay store has recovered"), 1)
}

func TestSilentRedisTimesOut(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	silent := testbot.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer silent.Close()
	r.keystoreOpts = "replay_store redis://" + silent.Addr().String() + "?read_timeout=-1"
	r.serve("agent bot %s", bot.URL)
	equal(t, "verdicts", concurrently(100, func(int) string { return r.verdict(bot.Signature().Apply(home())).outcome() }),
		"map[replay_store_unavailable:100]")
}

func TestNoncesOutliveARestart(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	site := verdictSite("agent bot " + bot.URL)
	var spent []*http.Request
	for range 3 {
		r.spawn(site)
		for _, req := range spent {
			r.expect("replayed", req)
		}
		r.reload(site)
		spent = append(spent, post(bot.Signature().Valid(0, time.Hour)))
		r.expect("verified", spent[len(spent)-1])
		r.shutDown()

		// A config that is only checked must leave the saved nonces alone.
		output, err := r.validate(site)
		equal(t, "validate, which printed "+output, err, nil)
	}
}

// savedNonces returns the file in which a stopped Caddy has saved its nonces.
func (r *rig) savedNonces() (path string) {
	r.t.Helper()
	_ = filepath.WalkDir(r.dataHome(), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(name) != ".lock" && strings.Contains(strings.TrimPrefix(name, r.dir), "nonces") {
			path = name
		}
		return err
	})
	if path == "" {
		r.t.Fatal("no nonces were saved")
	}
	return path
}

func TestDamagedSavedNoncesStopNothing(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	site := verdictSite("agent bot " + bot.URL)
	r.spawn(site)
	r.warm(bot)
	r.shutDown()
	path := r.savedNonces()
	good := []byte(readText(path))
	for _, damaged := range [][]byte{good[:len(good)/2], []byte("\x00garbage")} {
		r.write(testbot.Must(filepath.Rel(r.dir, path)), damaged)
		r.spawn(site)
		r.warm(bot)
		r.kill()
	}
}

func TestNonceIsSpentHoweverItsKeyIsTrusted(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	ways := map[string]string{
		"/listed": "agent bot " + bot.URL, "/discovered": "discover",
		"/pinned": "key pinned " + r.write("key.pem", bot.Key.PublicPEM()), "/renamed": "key renamed DIR/key.pem",
		"/registered": "registry " + r.write("registry.txt", []byte(bot.URL)),
	}
	var handlers strings.Builder
	for path, trust := range ways {
		fmt.Fprintf(&handlers, "web_bot_auth %s {\n%s\nnonce once\n}\n", path, trust)
	}
	r.load("https://a.test {\nimport tls\n%simport verdict\n}", &handlers)
	for first := range ways {
		signed := bot.Signature().Apply(get("https://a.test" + first))
		r.expect("verified", signed)
		for second := range ways {
			equal(t, first+" and then "+second, r.verdict(sentTo(signed, "https://a.test"+second)).outcome(), "replayed")
		}
	}
}

func TestRaisingClockSkewRevivesNoNonce(t *testing.T) {
	slow(t)
	r, bot := newRig(t), newBot(t)
	r.spawn(verdictSite("clock_skew 0s\nagent bot " + bot.URL))
	r.warm(bot)
	forgotten := post(bot.Signature().Valid(0, 3*time.Second))
	r.expect("verified", forgotten)
	time.Sleep(15 * time.Second) // long enough for the store to sweep it away
	held := post(bot.Signature().Valid(0, 3*time.Second))
	r.expect("verified", held)

	lenient := verdictSite("clock_skew 5m\nagent bot " + bot.URL)
	r.reload(lenient)
	time.Sleep(5 * time.Second)
	for _, when := range []string{"after the reload", "after a restart"} {
		equal(t, "an old nonce "+when, r.verdict(forgotten).Status, "invalid")
		equal(t, "a recent nonce "+when, r.verdict(held).Status, "invalid")
		r.warm(bot)
		r.shutDown()
		r.spawn(lenient)
	}
}
